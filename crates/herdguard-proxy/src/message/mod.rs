//! The parts of an HTTP message that the proxy reads or changes on its way through.

mod added;
mod caller_body;
pub mod claims;
mod cookies;
pub mod credential;
mod expect;
pub mod headers;
mod keep;
mod loop_mark;
pub mod mask;
pub mod packed;
pub mod rewrite;
mod secrets;
pub mod sloppy;

pub use self::added::AddedHeaders;
pub use self::caller_body::CallerBody;
pub use self::expect::ContinueGate;
pub use self::keep::KeptHeaders;
pub use self::loop_mark::LoopMark;
