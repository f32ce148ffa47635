//! Reading and checking the configuration.

mod model;

pub use model::*;
