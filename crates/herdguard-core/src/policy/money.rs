//! Exact amounts of money.

use std::fmt;

/// Billionths of the currency's unit, as prices per call can be tiny.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(u128);

impl Money {
    pub const PLACES: u32 = 9;
    const UNIT: u128 = 10u128.pow(Self::PLACES);

    pub const fn from_billionths(billionths: u128) -> Self {
        Self(billionths)
    }

    pub const fn billionths(self) -> u128 {
        self.0
    }
}

/// A plain decimal with no needless zeros: `950`, `0.30`, `0.0004`.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, part) = (self.0 / Self::UNIT, self.0 % Self::UNIT);
        if part == 0 {
            return write!(f, "{whole}");
        }
        write!(f, "{whole}.{:0<2}", format!("{part:09}").trim_end_matches('0'))
    }
}
