//! Exact amounts of money.

use std::fmt;

/// Billionths of the currency's unit, as prices per call can be tiny.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(u128);

/// A three-letter code, such as `USD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Currency([u8; 3]);

impl Currency {
    pub const USD: Self = Self(*b"USD");

    /// In any letter case.
    pub fn new(code: &str) -> Option<Self> {
        let letters: [u8; 3] = code.as_bytes().try_into().ok()?;
        let is_code = letters.iter().all(u8::is_ascii_alphabetic);
        is_code.then(|| Self(letters.map(|letter| letter.to_ascii_uppercase())))
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&letter| write!(f, "{}", char::from(letter)))
    }
}

impl Money {
    /// From billionths, as a limit counts them.
    pub const fn of(billionths: u64) -> Self {
        Self(billionths as u128)
    }

    pub const PLACES: u32 = 9;
    const UNIT: u128 = 10u128.pow(Self::PLACES);

    pub const fn from_billionths(billionths: u128) -> Self {
        Self(billionths)
    }

    /// To the cent, or for a small amount to its first three digits.
    pub fn rounded(self) -> Self {
        let dropped = self.0.checked_ilog10().unwrap_or(0).saturating_sub(2).min(Self::PLACES - 2);
        let step = 10u128.pow(dropped);
        Self(self.0.saturating_add(step / 2) / step * step)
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
