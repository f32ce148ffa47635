//! Where prices come from, and the exact sums with them.

mod catalog;
mod rates;
mod table;

pub(crate) use self::catalog::{Catalog, Model};
pub use self::rates::ModelPrice;
pub(crate) use self::rates::{Counts, Rates, ServiceTier, Unit};
pub use self::table::{PriceTable, TableError};

/// The prices that a meter charges.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prices {
    /// `None` if the currency is not USD. OpenRouter's `usage.cost` is then not used either.
    pub table: Option<PriceTable>,
    /// The user's own, which win. A name matches whatever the letter case, and also with a date
    /// suffix or Gemini's `models/` prefix. `default` is the price of a model that has none.
    pub models: Vec<(String, ModelPrice)>,
}
