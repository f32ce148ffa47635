//! Callers' connections: accepting them, and serving each on one worker thread.

mod connection;
mod http1;
mod http2;
mod ports;
mod stream;
mod watched;
mod worker;

pub use self::ports::{MAX_CONNECTIONS, Ports};
pub use self::worker::{Stage, Worker};
