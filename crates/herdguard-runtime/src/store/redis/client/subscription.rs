//! Keeps one channel subscribed, and says when messages may have been missed.
//!
//! In RESP2 a subscribed connection cannot run scripts, so this has its own. It lasts no longer
//! than the scripts' connection to the same server, and so follows the primary with it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::dial::{DIAL_TIMEOUT, RETRY, is_crowded};
use super::primary::Session;
use super::router::Router;

/// How many messages may wait for the receiver. One more ends the subscription.
pub const BACKLOG: usize = 1024;

/// A server is pinged once it has sent neither a message nor a script's reply for this long.
const SERVER_IDLE: Duration = Duration::from_secs(2);

/// Replies to scripts do not show that a firewall still passes this connection.
const CONNECTION_IDLE: Duration = Duration::from_secs(15);

const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// The pause between tries at a server that runs scripts but takes no subscription.
const MAX_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Heard {
    /// From now on no message is missed.
    Subscribed,
    Message(Vec<u8>),
    /// Messages may be missed until the next `Subscribed`. A silent failure takes up to 3 s to
    /// notice, so they may also have been missed just before.
    Lost,
}

enum Failure {
    /// An ACL forbids the command or the channel, or the server has no such command.
    Denied(String),
    Other,
}

pub async fn run(router: Arc<Router>, channel: String, sender: Sender<Heard>) {
    tokio::select! {
        () = sender.closed() => {}
        () = stay_subscribed(&router, &channel, &sender) => {}
    }
}

async fn stay_subscribed(router: &Router, channel: &str, sender: &Sender<Heard>) {
    let mut changes = router.changes();
    let (mut pause, mut said_lost) = (RETRY, false);
    loop {
        // Once subscribed, waiting for room would let messages pile up without limit.
        let Ok(room) = sender.reserve().await else { return };
        changes.mark_unchanged();
        let session = router.session_for_channel(channel);
        if let Some(session) = &session {
            let attempt = async {
                let pubsub = subscribe(router, session, channel).await?;
                said_lost = false;
                room.send(Heard::Subscribed);
                listen(pubsub, router, session, sender).await;
                Ok(())
            };
            let outcome = tokio::select! {
                outcome = attempt => outcome,
                () = until_replaced(router, session, channel) => Ok(()),
            };
            pause = match outcome {
                Ok(()) => RETRY,
                Err(failure) => back_off(pause, failure, session, channel),
            };
        } else {
            drop(room);
        }
        if !said_lost {
            tracing::debug!("not subscribed to {channel}");
            said_lost = true;
            let _ = sender.send(Heard::Lost).await;
        }
        match session {
            Some(_) => sleep(pause).await,
            None => drop(changes.changed().await),
        }
    }
}

async fn subscribe(router: &Router, session: &Session, channel: &str) -> Result<PubSub, Failure> {
    let attempt = async {
        let mut pubsub = router.dialer.subscriber(&session.host).await.ok_or(Failure::Other)?;
        match pubsub.subscribe(channel).await {
            Ok(()) => Ok(pubsub),
            Err(error) if matches!(error.code(), None | Some("BUSY" | "LOADING")) => {
                Err(Failure::Other)
            }
            // A full server says this in reply to any first command.
            Err(error) if is_crowded(&error) => Err(Failure::Other),
            Err(error) => Err(Failure::Denied(error.to_string())),
        }
    };
    timeout(DIAL_TIMEOUT, attempt).await.unwrap_or(Err(Failure::Other))
}

/// The next pause. It warns as that reaches its longest, which is once until a try succeeds.
fn back_off(pause: Duration, failure: Failure, session: &Session, channel: &str) -> Duration {
    let (next, why) = match failure {
        Failure::Denied(why) => (MAX_RETRY, why),
        // Some proxies hang up on a command that they do not know.
        Failure::Other => (MAX_RETRY.min(pause * 2), "it hangs up or does not answer".into()),
    };
    if next == MAX_RETRY && pause < MAX_RETRY {
        tracing::warn!(
            "cannot subscribe to {channel} on Redis at {} ({why}), so news from other guards \
             comes later; if an ACL forbids it, add `&herdguard:* +subscribe +publish` to the \
             guard's user",
            session.host
        );
    }
    next
}

async fn until_replaced(router: &Router, session: &Arc<Session>, channel: &str) {
    let mut changes = router.changes();
    while router.session_for_channel(channel).is_some_and(|now| Arc::ptr_eq(&now, session)) {
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Returns when a message may have been missed.
async fn listen(pubsub: PubSub, router: &Router, session: &Session, sender: &Sender<Heard>) {
    let (sink, stream) = pubsub.split();
    let last_heard = Mutex::new(Instant::now());
    tokio::select! {
        () = forward(stream, sender, &last_heard) => {}
        () = until_silent(sink, session, &last_heard) => {
            session.needs_check.notify_one();
            router.report_trouble();
        }
    }
}

/// Never waits for the receiver, as the stream would queue messages without limit meanwhile.
async fn forward(mut stream: PubSubStream, sender: &Sender<Heard>, last_heard: &Mutex<Instant>) {
    while let Some(message) = stream.next().await {
        *last_heard.lock() = Instant::now();
        if sender.try_send(Heard::Message(message.get_payload_bytes().to_vec())).is_err() {
            return;
        }
    }
}

async fn until_silent(mut sink: PubSubSink, session: &Session, last_heard: &Mutex<Instant>) {
    loop {
        let heard = *last_heard.lock();
        let due = (heard.max(session.last_answer()) + SERVER_IDLE).min(heard + CONNECTION_IDLE);
        if Instant::now() < due {
            sleep_until(due).await;
            continue;
        }
        // Even an error is an answer.
        if timeout(PING_TIMEOUT, sink.ping::<redis::Value>()).await.is_err() {
            return;
        }
        *last_heard.lock() = Instant::now();
    }
}
