//! What a drill is asked to do, and what it reports while it runs.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::program::URL_VARIABLE;
use crate::{Fault, Staging, Successes};

pub struct Plan {
    /// Empty if the user starts the program.
    pub command: Vec<OsString>,
    /// Variables that get the mock's URL, besides the drill's own.
    pub url_variables: Vec<String>,
    pub copies: usize,
    pub after: Duration,
    pub duration: Duration,
    pub port: Option<u16>,
    pub staging: Option<Arc<Staging>>,
    pub successes: Arc<Successes>,
}

#[derive(Debug, thiserror::Error)]
pub enum DrillError {
    #[error("interrupted")]
    Interrupted,
    #[error(
        "no call arrived; the program must take its API's base URL from the variable {URL_VARIABLE}, \
         or from one that --url-env names"
    )]
    NoTraffic,
    #[error("cannot run {program}: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("the mock API cannot listen: {0}")]
    Listen(#[from] io::Error),
    #[error("cannot reach the upstream: {0}")]
    Staging(String),
    #[error("cannot start the guard: {0}")]
    Guard(String),
}

#[derive(Debug, Clone)]
pub enum Progress {
    /// With no command.
    WaitingAt(SocketAddr),
    FaultOn(Fault),
    Stretching,
    /// The program exited with a failure before it met any fault.
    FailedInHealth,
    /// The first request that none of the supplied answers was for.
    Unmatched(Arc<str>),
}
