//! HTTP in the policies' terms: describing a request, classifying a response, and hiding secrets.

mod classify;
pub mod redact;
mod request;

pub use self::classify::{
    EventScanner, GRPC_CODES, classify, classify_grpc, read_limits, reads_body, rejects_call,
};
pub(crate) use self::request::split_at_byte;
pub use self::request::{HeaderFacts, HttpRequest, LaneNames, endpoint_label};
