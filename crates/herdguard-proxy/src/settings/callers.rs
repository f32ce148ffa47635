//! Whose a token is, and who may go by a name.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use herdguard_config::{CallerConfig, Callers, Secret};
use subtle::ConstantTimeEq;

use super::Denied;

#[derive(Default)]
pub struct Directory {
    /// `auth.token`, which names nobody.
    shared: Option<Secret>,
    callers: Callers,
    /// Places in `callers.listed`.
    by_name: HashMap<Vec<u8>, usize>,
    /// The same by a keyed hash of the token. Without the key, the time that a lookup takes says
    /// nothing of how near a guess was.
    by_token: HashMap<u64, usize>,
    hasher: RandomState,
}

/// A valid token.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub token: &'a Secret,
    /// `None` for `auth.token`.
    pub caller: Option<&'a CallerConfig>,
}

pub fn is_token(token: &Secret, given: &[u8]) -> bool {
    given.ct_eq(token.expose().as_bytes()).into()
}

impl<'a> Holder<'a> {
    /// For a request with two tokens. A caller's own counts for more than `auth.token`.
    pub fn beside(self, other: Option<Self>) -> Result<Self, Denied> {
        match (self.caller, other.and_then(|other| other.caller)) {
            (Some(one), Some(other)) if one.name != other.name => Err(Denied::TwoCallers),
            (Some(_), _) => Ok(self),
            (None, _) => Ok(other.unwrap_or(self)),
        }
    }
}

impl Directory {
    pub fn new(shared: Option<&Secret>, callers: &Callers) -> Self {
        let hasher = RandomState::new();
        let listed = || callers.listed.iter().zip(0..);
        let hash = |token: &Secret| hasher.hash_one(token.expose().as_bytes());
        Self {
            shared: shared.cloned(),
            callers: callers.clone(),
            by_name: listed().map(|(caller, at)| (caller.name.clone().into(), at)).collect(),
            by_token: listed()
                .filter_map(|(it, at)| Some((hash(it.token.as_ref()?), at)))
                .collect(),
            hasher,
        }
    }

    pub fn has_shared_token(&self) -> bool {
        self.shared.is_some()
    }

    /// Whether any caller has a token of its own.
    pub fn has_own_tokens(&self) -> bool {
        !self.by_token.is_empty()
    }

    pub fn holder(&self, given: &[u8]) -> Option<Holder<'_>> {
        let own = || {
            let hash = self.has_own_tokens().then(|| self.hasher.hash_one(given))?;
            let caller = self.callers.listed.get(*self.by_token.get(&hash)?)?;
            let token = caller.token.as_ref().filter(|token| is_token(token, given))?;
            Some(Holder { token, caller: Some(caller) })
        };
        own().or_else(|| {
            let token = self.shared.as_ref().filter(|token| is_token(token, given))?;
            Some(Holder { token, caller: None })
        })
    }

    /// The listed caller that a request is from, if it is from one. `name` may be empty.
    pub fn listed<'a>(
        &'a self,
        holder: Option<Holder<'a>>,
        name: &[u8],
    ) -> Result<Option<&'a CallerConfig>, Denied> {
        match holder.and_then(|holder| holder.caller) {
            own if name.is_empty() => Ok(own),
            Some(own) if own.name.as_bytes() == name => Ok(Some(own)),
            Some(_) => Err(Denied::AnothersName),
            None => match self.by_name.get(name).and_then(|&at| self.callers.listed.get(at)) {
                Some(caller) if caller.token.is_some() => Err(Denied::NameHasToken),
                listed => Ok(listed),
            },
        }
    }

    pub fn unlisted(&self) -> &CallerConfig {
        &self.callers.default
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory() -> Directory {
        let caller = |name: &str, token: Option<&str>| CallerConfig {
            name: name.into(),
            token: token.map(Secret::new),
            ..CallerConfig::default()
        };
        let listed =
            vec![caller("checkout", Some("c")), caller("batch", Some("b")), caller("cron", None)];
        Directory::new(Some(&Secret::new("shared")), &Callers { listed, ..Callers::default() })
    }

    #[test]
    fn a_name_that_has_a_token_goes_only_with_that_token() {
        let directory = directory();
        for (token, name, expected) in [
            ("c", "", Ok(Some("checkout"))),
            ("c", "checkout", Ok(Some("checkout"))),
            ("b", "checkout", Err(Denied::AnothersName)),
            ("b", "stranger", Err(Denied::AnothersName)),
            ("shared", "checkout", Err(Denied::NameHasToken)),
            ("wrong", "checkout", Err(Denied::NameHasToken)),
            ("shared", "cron", Ok(Some("cron"))),
            ("shared", "stranger", Ok(None)),
            ("", "", Ok(None)),
        ] {
            let listed = directory.listed(directory.holder(token.as_bytes()), name.as_bytes());
            assert_eq!(listed.map(|it| it.map(|it| &*it.name)), expected, "{token} as {name}");
        }
    }

    #[test]
    fn a_callers_own_token_counts_for_more_than_the_shared_one() {
        let directory = directory();
        let both = |one: &str, other: &str| {
            let [one, other] = [one, other].map(|token| directory.holder(token.as_bytes()));
            one.unwrap().beside(other).map(|holder| holder.token.expose())
        };
        assert_eq!(both("shared", "c"), Ok("c"));
        assert_eq!(both("c", "shared"), Ok("c"));
        assert_eq!(both("c", "b"), Err(Denied::TwoCallers));
    }
}
