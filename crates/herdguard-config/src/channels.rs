//! Where alerts go, once it has been checked.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;
use url::Url;

use crate::outbound_proxy::OutboundProxy;
use crate::secret::Secret;
use crate::template::BodyTemplate;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AlertsConfig {
    /// At most one of each kind.
    pub channels: Vec<Channel>,
    /// The least time between a message and one that follows it up.
    pub group_interval: Duration,
    /// PEM certificates that the channels trust as well as the system's.
    pub ca_file: Option<PathBuf>,
    /// The folder for messages that have not been delivered yet.
    pub spool: PathBuf,
    /// The top level's, for every channel but email.
    pub proxy: Option<OutboundProxy>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Channel {
    Telegram(Telegram),
    Slack(Hook),
    Discord(Hook),
    PagerDuty(PagerDuty),
    Webhook(Webhook),
    Alertmanager(Hook),
    Email(Email),
}

impl Channel {
    pub const KINDS: [&str; 7] =
        ["telegram", "slack", "discord", "pagerduty", "webhook", "alertmanager", "email"];

    /// Its key in the configuration, which is all of it that may be shown.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Telegram(_) => "telegram",
            Self::Slack(_) => "slack",
            Self::Discord(_) => "discord",
            Self::PagerDuty(_) => "pagerduty",
            Self::Webhook(_) => "webhook",
            Self::Alertmanager(_) => "alertmanager",
            Self::Email(_) => "email",
        }
    }
}

/// Somewhere to POST to. The URL is often the credential, so its `Debug` form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Hook {
    pub url: Url,
    pub headers: HeaderMap,
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook(..)")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Webhook {
    pub hook: Hook,
    pub template: Option<BodyTemplate>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PagerDuty {
    /// The Events API's `/v2/enqueue`.
    pub hook: Hook,
    pub routing_key: Secret,
    pub severity: Severity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Critical,
    Error,
    Warning,
    Info,
}

impl Severity {
    /// As PagerDuty and the configuration spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Telegram {
    /// The bot's `sendMessage`, with the token in its path.
    pub hook: Hook,
    /// A whole number, or `@name`.
    pub chat_id: String,
    pub thread_id: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Email {
    pub host: String,
    pub port: u16,
    pub tls: SmtpTls,
    /// The user name and the password.
    pub login: Option<(Secret, Secret)>,
    pub from: String,
    /// Never empty.
    pub to: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SmtpTls {
    /// A server that does not offer it is refused.
    StartTls,
    Implicit,
    None,
}
