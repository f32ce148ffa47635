//! The ways in which the mock API can fail.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// The seconds that a 429 asks for. It is above the usual fixed delays, so that a program which
/// ignores the header does not obey it by chance.
pub(crate) const RETRY_AFTER: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A 429 has `Retry-After`.
    Status(u16),
    Reset,
    Hang,
    /// The headers and the start of the body come at once, and the rest when the fault ends.
    SlowBody,
    /// The port is closed. As that leaves no trace, the second half of the fault is `Reset`.
    Refuse,
    /// 503, and in the second half an API that is slow and takes few calls at once.
    ColdRestart,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Status(503),
        Self::Status(400),
        Self::Status(429),
        Self::Reset,
        Self::Hang,
        Self::SlowBody,
        Self::Refuse,
        Self::ColdRestart,
    ];

    pub(crate) fn keeps_waiting(self) -> bool {
        matches!(self, Self::Hang | Self::SlowBody)
    }

    pub(crate) fn has_halves(self) -> bool {
        matches!(self, Self::Refuse | Self::ColdRestart)
    }

    /// Whether the same request could never succeed. Timeouts, conflicts and limits can pass.
    pub(crate) fn is_client_error(self) -> bool {
        matches!(self, Self::Status(code @ 400..500) if ![408, 409, 423, 425, 429].contains(&code))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Status(code) => code.to_string(),
            Self::Reset => "reset".to_owned(),
            Self::Hang => "hang".to_owned(),
            Self::SlowBody => "slow-body".to_owned(),
            Self::Refuse => "refuse".to_owned(),
            Self::ColdRestart => "cold-restart".to_owned(),
        })
    }
}

impl FromStr for Fault {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        let status = name.parse().ok().filter(|code| (400..600).contains(code)).map(Self::Status);
        status.or_else(|| Self::ALL.into_iter().find(|fault| fault.to_string() == name)).ok_or(
            "write hang, reset, refuse, slow-body, cold-restart, or a status from 400 to 599",
        )
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
