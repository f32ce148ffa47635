//! The proxy that calls and alerts go out through.

use std::fmt;

use url::{Position, Url};

/// The proxy through which the guard itself goes out.
#[derive(Clone, PartialEq, Eq)]
pub struct OutboundProxy {
    /// It may hold a password.
    pub url: Url,
    /// Hosts that are reached directly, written as in `NO_PROXY`.
    pub except: String,
}

impl OutboundProxy {
    /// The URL for reports and logs, less its login.
    pub fn display_url(&self) -> String {
        format!("http://{}", &self.url[Position::BeforeHost..Position::BeforePath])
    }
}

impl fmt::Debug for OutboundProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display_url())
    }
}
