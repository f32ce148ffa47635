//! Saying who a call is from, and who it is for.

use std::sync::Arc;

use herdguard_core::policy::{self, LabelKind};
use herdguard_runtime::driver::{Identity, Name};

use crate::{Guard, SetupError};

/// When a limit is short, a call goes before all those of a lower priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// It gets what the others leave.
    Low,
    /// The default.
    Normal,
    /// It goes first.
    High,
}

impl Guard {
    /// A handle on the same guard whose calls come from the service of this name.
    ///
    /// Callers of one priority share a limit that is short. The name's entry in `callers`, if it has
    /// one, gives its priority, and an allowance of its own under `each.caller`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use herdguard::{Error, Guard};
    ///
    /// let guard = Guard::builder("courier").set("each.tenant.rate", "1/hour").start().await?;
    /// let acme = guard.caller("checkout")?.tenant("acme")?;
    /// let track = async || std::io::Result::Ok(());
    /// acme.call("track/1").run(track).await?;
    /// assert!(matches!(acme.call("track/2").run(track).await, Err(Error::Refused(_))));
    /// guard.tenant("globex")?.call("track/3").run(track).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the name is empty, is over 128 bytes or is not printable.
    pub fn caller(&self, name: &str) -> Result<Self, SetupError> {
        self.labelled(LabelKind::Caller, name.as_bytes())
    }

    /// A handle on the same guard whose calls are for this customer, and so under `each.tenant`.
    ///
    /// # Errors
    ///
    /// As for [`caller`](Self::caller).
    pub fn tenant(&self, name: &str) -> Result<Self, SetupError> {
        self.labelled(LabelKind::Tenant, name.as_bytes())
    }

    /// A handle on the same guard whose calls are part of this run of an agent or a batch, and so
    /// under `each.job`.
    ///
    /// # Errors
    ///
    /// As for [`caller`](Self::caller).
    pub fn job(&self, name: &str) -> Result<Self, SetupError> {
        self.labelled(LabelKind::Job, name.as_bytes())
    }

    /// A handle on the same guard whose calls have this priority, whatever `callers` says.
    pub fn priority(&self, priority: Priority) -> Self {
        self.with_priority(match priority {
            Priority::Low => policy::Priority::Low,
            Priority::Normal => policy::Priority::Normal,
            Priority::High => policy::Priority::High,
        })
    }

    fn with_priority(&self, priority: policy::Priority) -> Self {
        let identity = Arc::new(Identity { priority, ..Identity::clone(&self.identity) });
        Self { identity, has_own_priority: true, ..self.clone() }
    }

    fn labelled(&self, kind: LabelKind, name: &[u8]) -> Result<Self, SetupError> {
        let invalid = |why| SetupError::new(format!("the name of the {} {why}", kind.name()));
        let (name, mut identity) =
            (Name::new(name).map_err(invalid)?, Identity::clone(&self.identity));
        match kind {
            LabelKind::Tenant => identity.tenant = Some(name),
            LabelKind::Job => identity.job = Some(name),
            _ => {
                let callers = &self.upstream.callers;
                let listed = callers.named(name.as_str());
                if !self.has_own_priority {
                    identity.priority = listed.unwrap_or(&callers.default).priority;
                }
                (identity.caller, identity.is_listed) = (Some(name), listed.is_some());
            }
        }
        Ok(Self { identity: Arc::new(identity), ..self.clone() })
    }

    /// Takes the labels out of a request's headers, as the proxy does, and gives a handle that has
    /// them.
    #[cfg(feature = "tower")]
    pub(super) fn take_labels(mut self, headers: &mut http::HeaderMap) -> std::io::Result<Self> {
        const PRIORITY: &str = "herdguard-priority";
        const LABELS: [(&str, LabelKind); 3] = [
            ("herdguard-caller", LabelKind::Caller),
            ("herdguard-tenant", LabelKind::Tenant),
            ("herdguard-job", LabelKind::Job),
        ];
        let is_label = |name: &http::HeaderName| {
            name == PRIORITY || LABELS.iter().any(|(label, _)| name == label)
        };
        if !headers.keys().any(is_label) {
            return Ok(self);
        }
        let invalid = |error| std::io::Error::new(std::io::ErrorKind::InvalidInput, error);
        let given = |name| headers.get(name).map(|it| it.as_bytes()).filter(|it| !it.is_empty());
        for (header, kind) in LABELS {
            if let Some(name) = given(header) {
                self = self.labelled(kind, name).map_err(invalid)?;
            }
        }
        if let Some(word) = given(PRIORITY) {
            let mut all = policy::Priority::ALL.into_iter();
            let asked = all.find(|it| word.eq_ignore_ascii_case(it.name().as_bytes()));
            let unknown =
                || invalid(SetupError::new("Herdguard-Priority must be high, normal or low"));
            self = self.with_priority(asked.ok_or_else(unknown)?.min(self.identity.priority));
        }
        // `HeaderMap::remove` would not keep the order of the rest.
        let rest = headers.iter().filter(|(name, _)| !is_label(name));
        *headers = rest.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(self)
    }
}
