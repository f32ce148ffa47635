//! What an attempt may cost before it leaves, and what it did cost. Money is in billionths.

use super::request::Fingerprint;

/// What a meter has read from a request. It leaves out the route's `unit_price`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Estimate {
    /// The most that an attempt can cost, which is reserved.
    pub most: u64,
    /// What must be left of a limit for it to go alone.
    pub least: u64,
    /// The tokens that it is likely to use.
    pub tokens: u64,
    /// The bill of an attempt that has left, if no other is given and no error comes back.
    pub if_lost: Bill,
    pub cycle: Option<ToolCycle>,
}

/// One attempt's cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bill {
    pub cost: u64,
    pub tokens: Tokens,
    /// The quota units that the provider says it used, in billionths.
    pub units: Option<u64>,
    pub is_estimate: bool,
    pub unpriced: Option<Unpriced>,
}

/// No token is in two of these. `output` includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// Why a cost is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unpriced {
    /// The model has no price, so the default one stands in.
    Model,
    /// The meter cannot read such a call, so nothing is charged.
    Unmetered,
}

/// The tool calls and results that an agent's request ends by repeating.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ToolCycle {
    /// The same in each request of one conversation, while it stays in the cycle.
    pub conversation: Fingerprint,
    /// A hash of the tools' names.
    pub tools: u64,
    pub steps: u32,
    pub repeats: u32,
}

/// What a metered call has reserved and been charged.
#[derive(Debug, Default)]
pub(crate) struct Account {
    pub estimate: Estimate,
    /// The driver's bill for the attempt that is unsettled.
    pub bill: Option<Bill>,
    /// The quota units of the attempt that is unsettled, if there is one.
    pub unsettled: Option<u64>,
    /// What its attempts have cost so far.
    pub cost: u64,
    /// It comes from an agent that has used up `loops.agent_repeats`.
    pub is_stuck: bool,
}

impl Estimate {
    /// For a call that can cost money and that no meter can read. It reserves nothing, but needs
    /// the least amount to be left, so that a limit which is spent stops it too.
    pub fn unmetered() -> Self {
        let if_lost = Bill { unpriced: Some(Unpriced::Unmetered), ..Bill::default() };
        Self { least: 1, if_lost, ..Self::default() }
    }
}

impl Tokens {
    pub fn all_input(self) -> u64 {
        self.input.saturating_add(self.cached_input).saturating_add(self.cache_write)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached_input: self.cached_input.saturating_add(other.cached_input),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
        }
    }

    pub fn total(self) -> u64 {
        self.all_input().saturating_add(self.output)
    }
}
