//! How a call's cost is found.

use http::HeaderName;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Metering {
    pub meter: Meter,
    /// The price of a quota unit, in billionths.
    pub unit_price: Option<u64>,
    pub unpriced: OnUnpriced,
    /// Whether a `spend` limit covers these calls: the route's, the upstream's or the total.
    pub is_under_spend: bool,
    pub is_under_tokens: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Meter {
    #[default]
    Off,
    /// An LLM API. With `None`, each request's path says which.
    Tokens(Option<Dialect>),
    /// A response's header has the quota units that the call used.
    Header(HeaderName),
    /// The same, at a JSON pointer into its body.
    Pointer(String),
}

/// A family of wire formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Anthropic,
    Gemini,
    Bedrock,
}

/// What to do with a call under a limit whose cost cannot be known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnUnpriced {
    #[default]
    Alert,
    Refuse,
}

impl Metering {
    pub fn is_capped(&self) -> bool {
        self.is_under_spend || self.is_under_tokens
    }

    /// Whether a limit is undercounted by a call that has no price, or that is not even metered.
    pub fn is_escaped_by(&self, is_unmetered: bool) -> bool {
        self.is_under_spend || (is_unmetered && self.is_under_tokens)
    }

    /// Whether any call can have a cost other than its route's quota units.
    pub fn is_on(&self) -> bool {
        self.meter != Meter::Off || self.unit_price.is_some()
    }

    pub fn reads_tokens(&self) -> bool {
        matches!(self.meter, Meter::Tokens(_))
    }

    pub fn reads_units(&self) -> bool {
        matches!(self.meter, Meter::Header(_) | Meter::Pointer(_))
    }
}
