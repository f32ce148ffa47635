//! A model's rates, and the cost of what a call used.

use std::ops::{Index, IndexMut};

/// One entry of `model_prices`, in billionths for a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ModelPrice {
    pub input: u64,
    /// Priced as input if it is missing.
    pub cached_input: Option<u64>,
    /// Priced as input if it is missing.
    pub cache_write: Option<u64>,
    pub output: u64,
    /// The most tokens that the model writes in one answer.
    pub max_output: Option<u64>,
}

impl ModelPrice {
    /// The price of a model that has none: 15 for input and 75 for output.
    pub const DEFAULT: Self = Self {
        input: 15_000_000_000,
        cached_input: None,
        cache_write: None,
        output: 75_000_000_000,
        max_output: None,
    };
}

/// What is charged for. No token is in two of these, so none is priced twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Input,
    AudioInput,
    CacheRead,
    AudioCacheRead,
    CacheWrite,
    CacheWrite1h,
    Output,
    Reasoning,
    AudioOutput,
    ImageOutput,
    WebSearch,
    FileSearch,
    Request,
}

impl Unit {
    pub(crate) const INPUTS: [Self; 6] = [
        Self::Input,
        Self::AudioInput,
        Self::CacheRead,
        Self::AudioCacheRead,
        Self::CacheWrite,
        Self::CacheWrite1h,
    ];
    pub(crate) const OUTPUTS: [Self; 4] =
        [Self::Output, Self::Reasoning, Self::AudioOutput, Self::ImageOutput];
}

/// A figure for each [`Unit`]: how many were used, or the price of a million.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts([u64; Unit::Request as usize + 1]);

impl Counts {
    pub(crate) fn sum(&self, units: &[Unit]) -> u64 {
        units.iter().fold(0, |sum, &unit| sum.saturating_add(self[unit]))
    }

    /// The cost at `rates`, rounded up once.
    pub(crate) fn cost(&self, rates: &Self) -> u64 {
        let terms = self.0.iter().zip(rates.0).map(|(&n, rate)| u128::from(n) * u128::from(rate));
        u64::try_from(terms.fold(0, u128::saturating_add).div_ceil(1_000_000)).unwrap_or(u64::MAX)
    }

    /// The larger of the two figures for each unit.
    pub(crate) fn max(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    /// The first of `units` with the highest rate.
    pub(crate) fn dearest(&self, units: impl IntoIterator<Item = Unit>) -> Unit {
        let dearer = |best, unit| if self[unit] > self[best] { unit } else { best };
        units.into_iter().reduce(dearer).unwrap_or(Unit::Input)
    }
}

impl Index<Unit> for Counts {
    type Output = u64;

    fn index(&self, unit: Unit) -> &u64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Counts {
    fn index_mut(&mut self, unit: Unit) -> &mut u64 {
        &mut self.0[unit as usize]
    }
}

/// One model's rates, at one time and service tier.
#[derive(Debug)]
pub(crate) struct Rates {
    pub(super) base: Counts,
    /// The rates for a prompt of at least so many tokens, in rising order.
    pub(super) tiers: Vec<(u64, Counts)>,
    pub(crate) context_window: Option<u64>,
    pub(crate) max_output: Option<u64>,
}

impl Rates {
    pub(crate) fn for_prompt(&self, tokens: u64) -> &Counts {
        let tier = self.tiers.iter().rfind(|(start, _)| tokens >= *start);
        tier.map_or(&self.base, |(_, rates)| rates)
    }

    /// The highest rates that a prompt of at most `tokens` could meet.
    pub(crate) fn up_to(&self, tokens: u64) -> Counts {
        let reached = self.tiers.iter().filter(|(start, _)| tokens >= *start);
        reached.fold(self.base, |highest, (_, rates)| highest.max(rates))
    }

    pub(crate) fn cost(&self, used: &Counts) -> u64 {
        used.cost(self.for_prompt(used.sum(&Unit::INPUTS)))
    }
}

impl From<&ModelPrice> for Rates {
    fn from(price: &ModelPrice) -> Self {
        let mut base = Counts::default();
        for unit in Unit::INPUTS {
            let own = match unit {
                Unit::CacheRead | Unit::AudioCacheRead => price.cached_input,
                Unit::CacheWrite | Unit::CacheWrite1h => price.cache_write,
                _ => None,
            };
            base[unit] = own.unwrap_or(price.input);
        }
        for unit in Unit::OUTPUTS {
            base[unit] = price.output;
        }
        Self { base, tiers: Vec::new(), context_window: None, max_output: price.max_output }
    }
}

/// The values of `service_tier` that the table has prices for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ServiceTier {
    #[default]
    Standard,
    Flex,
    Priority,
    Fast,
}

impl ServiceTier {
    pub(super) const COUNT: usize = Self::Fast as usize + 1;

    /// Also takes Vertex's `trafficType`.
    pub(crate) fn parse(name: &[u8]) -> Self {
        match name {
            b"flex" | b"ON_DEMAND_FLEX" => Self::Flex,
            b"priority" | b"ON_DEMAND_PRIORITY" => Self::Priority,
            b"fast" => Self::Fast,
            _ => Self::Standard,
        }
    }

    pub(super) fn name(self) -> Option<&'static str> {
        match self {
            Self::Standard => None,
            Self::Flex => Some("flex"),
            Self::Priority => Some("priority"),
            Self::Fast => Some("fast"),
        }
    }
}
