//! Quantities as people write them. Each formatter writes what its parser reads back.

mod duration;
mod frequency;
mod money;
mod number;
mod percent;
mod size;
#[cfg(test)]
mod tests;

pub(super) use duration::{duration_or_zero, positive_duration};
pub use duration::{format_duration, parse_duration};
pub use frequency::{format_frequency, parse_rate};
pub use money::{Amount, parse_amount, parse_currency, parse_money};
pub use number::parse_count;
pub use percent::{format_percent, parse_percent};
pub use size::{format_size, parse_size};

/// Why some text is not a valid value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalid {
    /// The rest of a sentence whose subject is the value. It never quotes the value.
    pub problem: String,
    pub help: Option<String>,
    /// Better help that does quote the value, for when the value is known not to be a secret.
    pub tailored: Option<String>,
}

impl Invalid {
    pub(super) fn new(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: None, tailored: None }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(super) fn tailored(self, help: String) -> Self {
        Self { tailored: Some(help), ..self }
    }

    fn or_help(self, help: &str) -> Self {
        if self.help.is_some() { self } else { self.help(help) }
    }
}
