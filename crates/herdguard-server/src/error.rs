//! Why the server could not start.

use std::io;
use std::net::SocketAddr;

use herdguard_proxy::{ListenError, SetupError};
use herdguard_runtime::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Proxy(#[from] SetupError),
    #[error(
        "--replace works only on Linux; stop the running guard, and then start this one without it"
    )]
    ReplaceUnsupported,
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "systemd listens on {0}, which is not `listen`, `admin` or an upstream's `listen`; make \
         the socket unit and the configuration agree"
    )]
    UnusedSocket(SocketAddr),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}
