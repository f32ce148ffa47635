//! Settings that are one of a few words, and the nearest word to a misspelt one.

use herdguard_core::policy::{
    Backoff, Meaning, Mode, NonIdempotent, OnEmptyBudget, OnLimit, OnUnlabelled, OnUnpriced, Per,
    Preset, Priority, Profile,
};

use super::units::Invalid;

/// A setting whose every value has a word in the configuration.
pub trait Spelled: Copy + 'static {
    const ALL: &'static [Self];

    fn spelling(self) -> &'static str;
}

macro_rules! spelled_by_name {
    ($($type:ty),*) => {$(
        impl Spelled for $type {
            const ALL: &'static [Self] = &<$type>::ALL;

            fn spelling(self) -> &'static str {
                self.name()
            }
        }
    )*};
}

spelled_by_name!(Backoff, Meaning, Per, Preset, Priority, Profile);

impl Spelled for OnLimit {
    const ALL: &'static [Self] = &[Self::Block, Self::Allow];

    fn spelling(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Allow => "allow",
        }
    }
}

impl Spelled for Mode {
    const ALL: &'static [Self] = &[Self::Enforce, Self::Observe];

    fn spelling(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        }
    }
}

impl Spelled for OnUnpriced {
    const ALL: &'static [Self] = &[Self::Alert, Self::Refuse];

    fn spelling(self) -> &'static str {
        match self {
            Self::Alert => "alert",
            Self::Refuse => "refuse",
        }
    }
}

impl Spelled for OnUnlabelled {
    const ALL: &'static [Self] = &[Self::Allow, Self::Refuse];

    fn spelling(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Refuse => "refuse",
        }
    }
}

impl Spelled for NonIdempotent {
    const ALL: &'static [Self] = &[Self::Unsent, Self::Keyed, Self::Always];

    fn spelling(self) -> &'static str {
        match self {
            Self::Unsent => "unsent",
            Self::Keyed => "keyed",
            Self::Always => "always",
        }
    }
}

impl Spelled for OnEmptyBudget {
    const ALL: &'static [Self] = &[Self::StopRetrying, Self::OpenBreaker];

    fn spelling(self) -> &'static str {
        match self {
            Self::StopRetrying => "stop-retrying",
            Self::OpenBreaker => "open-breaker",
        }
    }
}

/// The form in which words are compared.
pub(super) fn fold(word: &str) -> String {
    word.to_lowercase().replace(['_', ' '], "-")
}

pub(super) fn parse_choice<T: Spelled>(text: &str) -> Result<T, Invalid> {
    let word = fold(text);
    let found = T::ALL.iter().copied().find(|each| each.spelling() == word);
    found.ok_or_else(|| not_among(text, T::ALL.iter().map(|each| each.spelling())))
}

pub(super) fn switch(text: &str) -> Result<bool, Invalid> {
    match fold(text).as_str() {
        "on" | "true" | "yes" => Ok(true),
        "off" | "false" | "no" => Ok(false),
        _ => Err(Invalid::new("is not a mapping or `off`")),
    }
}

pub(super) fn not_among<'a>(text: &str, words: impl Iterator<Item = &'a str> + Clone) -> Invalid {
    let all = format!("the choices are {}", listed(words.clone()));
    Invalid::new("is not one of the choices").help(match nearest(text, words) {
        Some(word) => format!("did you mean `{word}`? ({all})"),
        None => all,
    })
}

pub(super) fn listed<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join(", ")
}

/// The word that is a few typos away, or else one that contains the text or is contained in it.
pub fn nearest<'a>(text: &str, words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if text.len() > 64 {
        return None;
    }
    let text = fold(text);
    let score = |word: &'a str| {
        let folded = fold(word);
        let distance = strsim::damerau_levenshtein(&text, &folded);
        let is_typo = distance <= text.len().max(folded.len()).div_ceil(3);
        let part = text.len() >= 3 && (folded.contains(&text) || text.contains(&folded));
        (is_typo || part).then_some((!is_typo, distance, word))
    };
    words.filter_map(score).min().map(|(.., word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_word_is_offered_only_when_it_is_near() {
        let near = |text| nearest(text, ["attempts", "cap", "retry", "probe_max"].into_iter());
        assert_eq!(near("atempts"), Some("attempts"));
        assert_eq!(near("max_attempts"), Some("attempts"));
        assert_eq!(near("retries"), Some("retry"));
        assert_eq!(near("probeMax"), Some("probe_max"));
        assert_eq!(near("colour"), None);
    }
}
