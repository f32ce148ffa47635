//! The public API. All that is plain `pub` in these files is promised for good, and is listed by
//! the `public_api` test.

#[cfg(feature = "tower")]
pub(crate) mod body;
pub(crate) mod builder;
pub(crate) mod call;
pub(crate) mod error;
pub(crate) mod guard;
pub(crate) mod labels;
#[cfg(feature = "tower")]
pub(crate) mod layer;
#[cfg(feature = "reqwest")]
pub(crate) mod middleware;
pub(crate) mod setup;
#[cfg(feature = "tower")]
mod transport;
