//! Quota units as a provider reports them, which may be any fraction.

const BILLION: u64 = 1_000_000_000;

#[derive(Debug, Default)]
pub(crate) struct ReportedUnits {
    /// The most that one attempt has used, which later ones reserve.
    pub largest: u64,
    /// The billionths of a unit that have been counted and not yet used.
    spare: u64,
}

impl ReportedUnits {
    /// The whole units to count for so many billionths. The count stays within one unit above the
    /// exact sum.
    pub fn count(&mut self, billionths: u64) -> u64 {
        self.largest = self.largest.max(billionths.div_ceil(BILLION));
        let units = billionths.saturating_sub(self.spare).div_ceil(BILLION);
        self.spare = units.saturating_mul(BILLION).saturating_add(self.spare) - billionths;
        units
    }
}

/// What so many billionths of a unit cost, rounded up.
pub(crate) fn price_of(billionths: u64, unit_price: u64) -> u64 {
    let cost = (u128::from(billionths) * u128::from(unit_price)).div_ceil(BILLION.into());
    u64::try_from(cost).unwrap_or(u64::MAX)
}
