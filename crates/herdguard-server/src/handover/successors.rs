//! The old guard's side of a handover.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use herdguard_config::Config;
use herdguard_os::CAN_HAND_OVER;
use herdguard_proxy::Listener;
use tokio::net::UnixListener;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::channel::{Channel, Message, Offered, unexpected};
use super::name;
use crate::alerts::Saved;

const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a successor may take to start.
const READY_TIMEOUT: Duration = Duration::from_secs(60);

/// Accepting fails when descriptors run out, and trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The processes that ask to take over. They are dealt with one at a time, and the rest queue.
#[derive(Default)]
pub struct Successors {
    socket: Option<UnixListener>,
    current: Option<Candidate>,
}

struct Candidate {
    channel: Channel,
    has_offer: bool,
    deadline: Instant,
}

pub enum Step {
    /// It awaits `offer`.
    Asked,
    /// It has the listeners, and is about to accept on them.
    Ready(Successor),
    /// It was made an offer, and did not start.
    Failed,
}

/// The guard that has taken over.
pub struct Successor(Channel);

impl Successors {
    /// A guard that cannot be replaced still serves.
    pub fn listen(config: &Config, addresses: [SocketAddr; 2]) -> Self {
        if !CAN_HAND_OVER {
            return Self::default();
        }
        let socket = name::choose(config, addresses).and_then(UnixListener::bind);
        let socket = socket.inspect_err(|why| warn!("--replace will not find this guard: {why}"));
        Self { socket: socket.ok(), current: None }
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self, is_stopping: bool) -> Step {
        loop {
            let Some(candidate) = &mut self.current else {
                self.current = self.accept().await;
                continue;
            };
            let received = candidate.channel.receive(candidate.deadline).await;
            if let (Ok(Message::Ask { replace }), false) = (&received, candidate.has_offer) {
                if *replace || is_stopping {
                    return Step::Asked;
                }
                candidate.channel.tell(&Message::Running);
            }
            let Some(Candidate { channel, has_offer: true, .. }) = self.current.take() else {
                continue;
            };
            if let Ok(Message::Ready) = received {
                channel.tell(&Message::Done);
                self.socket = None;
                return Step::Ready(Successor(channel));
            }
            let why = received.err().unwrap_or_else(unexpected);
            warn!("process {} did not take over: {why}", channel.pid);
            channel.tell(&Message::Cancelled);
            return Step::Failed;
        }
    }

    async fn accept(&self) -> Option<Candidate> {
        let Some(socket) = &self.socket else { return std::future::pending().await };
        let Ok(channel) = socket.accept().await.and_then(|(it, _)| Channel::new(it)) else {
            sleep(PAUSE_AFTER_ERROR).await;
            return None;
        };
        if !channel.is_same_user_or_root() {
            // Not a warning, or any user could fill the log.
            debug!("process {} of user {} may not take over", channel.pid, channel.uid);
            channel.tell(&Message::Forbidden);
            return None;
        }
        Some(Candidate { channel, has_offer: false, deadline: Instant::now() + ASK_TIMEOUT })
    }

    /// If it cannot be sent, the next step is `Failed`.
    pub async fn offer(&mut self, listeners: impl Iterator<Item = &Listener>, is_stopping: bool) {
        let Some(Candidate { channel, has_offer, deadline }) = &mut self.current else { return };
        info!("process {} is starting, to take over", channel.pid);
        let time_left = send_offer(channel, listeners, is_stopping).await.map(|()| READY_TIMEOUT);
        *deadline = Instant::now() + time_left.unwrap_or_default();
        *has_offer = true;
    }
}

async fn send_offer(
    channel: &mut Channel,
    open: impl Iterator<Item = &Listener>,
    is_stopping: bool,
) -> io::Result<()> {
    let mut listeners = Vec::new();
    for listener in open {
        channel.send_descriptor(listener.as_fd()).await?;
        let (purpose, is_activated) = (listener.purpose.clone(), listener.is_activated);
        listeners.push(Offered { purpose, is_activated });
    }
    channel.send(&Message::Offer { listeners, is_stopping }).await
}

impl Successor {
    pub fn pid(&self) -> i32 {
        self.0.pid
    }

    /// Whether they were sent.
    pub async fn pass_on_alerts(&mut self, saved: Saved) -> bool {
        self.0.send(&Message::Alerts(saved)).await.is_ok()
    }
}
