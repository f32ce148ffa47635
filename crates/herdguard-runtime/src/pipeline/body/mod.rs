//! Bodies in both directions. They stream, and only a bounded part of one is ever kept.

mod allowance;
mod decode;
mod download;
mod kept;
mod outgoing;
mod read_ahead;
mod reply;
mod tap;
mod unpack;
mod upload;

use bytes::Bytes;
use http_body::Body;

pub use self::decode::decode;
pub use self::download::{Download, Recorder};
pub use self::kept::KeptBody;
pub use self::outgoing::{Arrival, Outgoing, Progress, UploadProgress};
pub use self::reply::Reply;
pub(super) use self::tap::{Gauge, Reading};
pub use self::tap::{Tap, Watcher};
pub use self::upload::{ReadAhead, Replay, Until, Upload};
use super::failure::BoxError;

/// Any body that the pipeline can carry.
pub trait ByteStream: Body<Data = Bytes, Error: Into<BoxError>> + Unpin {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> ByteStream for B {}
