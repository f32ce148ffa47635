//! Who made a call, and for whom.

use std::fmt;
use std::net::IpAddr;

use herdguard_core::policy::{LabelKind, Priority};
use herdguard_core::{Label, Labels};

/// The longest name of a caller, a tenant or a job, in bytes.
pub const MAX_NAME: usize = 128;

/// A caller's, a tenant's or a job's name. It is short, and safe to print.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    text: Box<str>,
    label: Label,
}

/// Its text ends a sentence that begins with where the name came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadName {
    #[error("is empty")]
    Empty,
    #[error("is longer than {MAX_NAME} bytes")]
    TooLong,
    #[error("is not printable UTF-8 text")]
    NotPrintable,
}

/// Not a control character, nor one that is invisible or reorders the text around it. The two
/// joiners pass, as Persian and emoji need them.
fn is_printable(c: char) -> bool {
    let is_hidden = matches!(
        c,
        '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    !c.is_control() && !is_hidden
}

impl Name {
    pub fn new(text: &[u8]) -> Result<Self, BadName> {
        if text.len() > MAX_NAME {
            return Err(BadName::TooLong);
        }
        match str::from_utf8(text).map(|text| text.trim_matches(' ')) {
            Ok("") => Err(BadName::Empty),
            Ok(text) if text.chars().all(is_printable) => {
                Ok(Self { text: text.into(), label: Label::of(text) })
            }
            _ => Err(BadName::NotPrintable),
        }
    }

    /// For text that is only shown, such as a `User-Agent`. It keeps the printable start.
    pub fn shortened(text: &[u8]) -> Option<Self> {
        let start = text[..text.len().min(MAX_NAME)].utf8_chunks().next()?.valid();
        Self::new(start.split(|c| !is_printable(c)).next()?.as_bytes()).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn label(&self) -> Label {
        self.label
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub caller: Option<Name>,
    pub tenant: Option<Name>,
    pub job: Option<Name>,
    pub priority: Priority,
    /// `callers` lists the caller.
    pub is_listed: bool,
    /// These two stand in for a caller that has no name.
    pub peer: Option<IpAddr>,
    pub user_agent: Option<Name>,
}

impl Identity {
    pub fn labels(&self, host: Label) -> Labels {
        let of = |name: &Option<Name>| name.as_ref().map_or(Label::NONE, Name::label);
        let (priority, is_listed) = (self.priority, self.is_listed);
        let (caller, tenant, job) = (of(&self.caller), of(&self.tenant), of(&self.job));
        Labels { caller, tenant, job, host, priority, is_listed }
    }

    pub fn name(&self, kind: LabelKind) -> Option<&Name> {
        match kind {
            LabelKind::Caller => self.caller.as_ref(),
            LabelKind::Tenant => self.tenant.as_ref(),
            LabelKind::Job => self.job.as_ref(),
            LabelKind::Credential | LabelKind::Host => None,
        }
    }

    /// The caller's name, or failing that its address and `User-Agent`.
    pub fn sender(&self) -> Option<String> {
        match (&self.caller, self.peer, &self.user_agent) {
            (Some(caller), ..) => Some(caller.to_string()),
            (None, Some(peer), Some(agent)) => Some(format!("{peer} ({agent})")),
            (None, peer, _) => peer.map(|peer| peer.to_string()),
        }
    }

    /// The sender with its other labels, such as `batch, tenant acme, job 7`.
    pub fn describe(&self) -> Option<String> {
        let labelled = |kind: LabelKind| Some(format!("{} {}", kind.name(), self.name(kind)?));
        let parts = [self.sender(), labelled(LabelKind::Tenant), labelled(LabelKind::Job)];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_short_printable_text() {
        assert_eq!(Name::new(" Müller & Co ".as_bytes()).unwrap().as_str(), "Müller & Co");
        assert!(Name::new(&[b'a'; MAX_NAME]).is_ok());
        assert_eq!(Name::new(&[b'a'; MAX_NAME + 1]), Err(BadName::TooLong));
        assert_eq!(Name::new(b"  "), Err(BadName::Empty));
        for text in
            [&b"a\tb"[..], b"\x1b[2J", b"\xff", "a\u{9b}".as_bytes(), "\u{202e}a".as_bytes()]
        {
            assert_eq!(Name::new(text), Err(BadName::NotPrintable), "{text:?}");
        }
    }

    #[test]
    fn a_user_agent_is_cut_between_characters() {
        let agent = Name::shortened(format!("a{}", "é".repeat(MAX_NAME)).as_bytes()).unwrap();
        assert_eq!(agent.as_str().len(), MAX_NAME - 1);
        assert_eq!(Name::shortened(b"curl/8\t\xff").unwrap().as_str(), "curl/8");
    }
}
