//! Bodies in both directions. They stream, and only a bounded part of one is ever kept.

mod allowance;
mod download;
mod reply;
mod report;
mod unread;
mod upload;
mod watched;

pub use self::download::Download;
pub use self::reply::Reply;
pub use self::report::Passing;
pub use self::unread::CallerBody;
pub use self::upload::{Outgoing, Upload};
pub use self::watched::Watched;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
