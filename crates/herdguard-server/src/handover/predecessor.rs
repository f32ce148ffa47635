//! The new guard's side of a handover.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use herdguard_config::Config;
use herdguard_os::CAN_HAND_OVER;
use herdguard_proxy::Inherited;
use rustix::process::geteuid;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::channel::{Channel, Message, unexpected};
use super::name;
use crate::alerts::Saved;
use crate::error::ServeError;

const OFFER_TIMEOUT: Duration = Duration::from_secs(10);

/// Callers may be waiting by then, so a guard that has stalled is not given long.
const DONE_TIMEOUT: Duration = Duration::from_secs(1);

/// Longer than the old guard waits for a message that is on its way to a channel.
const ALERTS_TIMEOUT: Duration = Duration::from_secs(15);

/// A plain start gives a running guard this long to get a SIGTERM that was sent at the same time.
const STOP_GRACE: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(20);

/// One look can miss a running guard. The kernel's list of sockets skips entries if it changes while
/// it is read, and the guard that it names may be replaced a moment later.
const LOOKS: usize = 3;

/// A guard that has offered its listeners. Dropping this before `take_over` lets it carry on.
pub struct Predecessor {
    channel: Channel,
    is_stopping: bool,
}

impl Predecessor {
    /// Adds its listeners to `inherited`. Unless `replace` is set, only a guard that is stopping
    /// counts, and any other is left to show as a port or a store that is in use.
    pub async fn find(
        config: &Config,
        replace: bool,
        inherited: &mut Inherited,
    ) -> Result<Option<Self>, ServeError> {
        if replace && !CAN_HAND_OVER {
            return Err(ServeError::ReplaceUnsupported);
        }
        let began = Instant::now();
        while let Some(mut channel) = connect(config, replace).await {
            match ask(&mut channel, replace, inherited).await {
                Ok(Some(is_stopping)) => {
                    info!("taking over from process {}", channel.pid);
                    return Ok(Some(Self { channel, is_stopping }));
                }
                Ok(None) if began.elapsed() < STOP_GRACE => {}
                // It may have been replaced by another guard, which is then the one to ask.
                Err(error) if has_left(&error) && began.elapsed() < OFFER_TIMEOUT => {}
                Err(error) if replace => return Err(cannot_replace(&channel, error)),
                Ok(None) | Err(_) => break,
            }
            sleep(ASK_EVERY).await;
        }
        Ok(None)
    }

    /// The point of no return: unless it fails, the old guard stops accepting. A new guard that has a
    /// `handicap` is better only than one that is stopping.
    pub async fn take_over(&mut self, handicap: Option<String>) -> Result<(), ServeError> {
        if let Some(why) = handicap.filter(|_| !self.is_stopping) {
            return Err(cannot_replace(&self.channel, why));
        }
        // If the old guard has died, the listeners are this one's all the same.
        self.channel.tell(&Message::Ready);
        match self.channel.receive(Instant::now() + DONE_TIMEOUT).await {
            Ok(Message::Cancelled) => {
                Err(cannot_replace(&self.channel, "this start took too long"))
            }
            _ => Ok(()),
        }
    }

    /// What the old guard still owed to the alert channels. One that has ended left it in its spool.
    pub async fn alerts(mut self) -> Saved {
        let deadline = Instant::now() + ALERTS_TIMEOUT;
        loop {
            match self.channel.receive(deadline).await {
                Ok(Message::Alerts(saved)) => return saved,
                Ok(_) => {}
                Err(error) => {
                    if !has_left(&error) {
                        warn!(
                            "alerts: cannot take over those of process {}: {error}",
                            self.channel.pid
                        );
                    }
                    return Saved::default();
                }
            }
        }
    }
}

async fn connect(config: &Config, replace: bool) -> Option<Channel> {
    let mut tried = HashSet::new();
    for _ in 0..LOOKS {
        let names = name::find(config).inspect_err(|error| {
            if replace {
                warn!("cannot look for a running guard in /proc: {error}");
            }
        });
        for name in names.ok()?.into_iter().filter(|name| tried.insert(name.clone())) {
            let Ok(channel) = UnixStream::connect(name).await.and_then(Channel::new) else {
                continue;
            };
            if is_trusted(&channel, config) {
                return Some(channel);
            }
            if replace {
                let Channel { pid, uid, .. } = channel;
                warn!("not taking over from process {pid}, which belongs to another user ({uid})");
            }
        }
    }
    None
}

/// Whoever supplies a listener can keep a copy and take calls from it. So of the other users, root
/// trusts only the one who has control of the guard's files already.
fn is_trusted(channel: &Channel, config: &Config) -> bool {
    let owner = || {
        let folder = std::path::absolute(&config.data_folder).ok()?;
        folder.ancestors().find_map(|path| path.symlink_metadata().ok()).map(|found| found.uid())
    };
    channel.is_same_user_or_root() || (geteuid().is_root() && owner() == Some(channel.uid))
}

/// If it made an offer, whether it is stopping.
async fn ask(
    channel: &mut Channel,
    replace: bool,
    inherited: &mut Inherited,
) -> io::Result<Option<bool>> {
    channel.tell(&Message::Ask { replace });
    let (listeners, is_stopping) = match channel.receive(Instant::now() + OFFER_TIMEOUT).await? {
        Message::Offer { listeners, is_stopping } => (listeners, is_stopping),
        Message::Running if !replace => return Ok(None),
        Message::Forbidden => return Err(io::Error::other("it belongs to another user")),
        _ => return Err(unexpected()),
    };
    if listeners.len() != channel.descriptors.len() {
        return Err(io::Error::other(
            "some of its sockets were lost; raise the limit on open files",
        ));
    }
    for (offered, socket) in listeners.into_iter().zip(channel.descriptors.drain(..)) {
        inherited.add(socket, offered.purpose, offered.is_activated)?;
    }
    Ok(Some(is_stopping))
}

fn has_left(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

fn cannot_replace(channel: &Channel, why: impl std::fmt::Display) -> ServeError {
    ServeError::Setup(format!("cannot replace process {}, which carries on: {why}", channel.pid))
}
