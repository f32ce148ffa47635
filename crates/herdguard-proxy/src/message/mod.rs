//! The parts of an HTTP message that the proxy reads or changes on its way through.

mod caller_body;
pub mod headers;
pub mod rewrite;

pub use self::caller_body::CallerBody;
