//! Bodies in both directions. They stream, and only a bounded part of one is ever kept.

mod decode;
mod download;
mod report;
mod unread;
mod upload;

pub use self::decode::decode;
pub use self::download::{Download, Reply};
pub use self::report::Passing;
pub use self::unread::CallerBody;
pub use self::upload::{Outgoing, Upload};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
