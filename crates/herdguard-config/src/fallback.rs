//! An upstream that takes another's calls in an outage.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fallback {
    /// An upstream that has a `url`.
    pub to: String,
    /// It is sent the request as it came, with the caller's keys.
    pub same_credentials: bool,
    /// Its own name for each model that it knows by another.
    pub models: BTreeMap<String, String>,
}

impl Fallback {
    /// The way straight to `next`, which is a fallback of this one's upstream.
    pub(crate) fn then(&self, next: &Self) -> Self {
        let onward = |name: &String| next.models.get(name).unwrap_or(name).clone();
        let mut models = next.models.clone();
        models.extend(self.models.iter().map(|(from, to)| (from.clone(), onward(to))));
        let same_credentials = self.same_credentials && next.same_credentials;
        Self { to: next.to.clone(), same_credentials, models }
    }
}
