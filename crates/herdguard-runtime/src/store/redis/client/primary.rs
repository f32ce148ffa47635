//! Keeps one connection to one primary, in the background, so that no script waits for it.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::Host;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::cmd;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::dial::{Connection, Dialer, RETRY, silent};
use crate::store::StoreError;

/// A server that misses a script and then a ping is given up for frozen.
const PING_TIMEOUT: Duration = Duration::from_millis(300);

/// `None` until the first try has ended.
type State = Option<Result<Arc<Session>, StoreError>>;

pub struct Primary {
    pub host: Host,
    state: watch::Receiver<State>,
    _task: JoinSet<()>,
}

/// One connection's life. A complaint about it cannot reach its successor.
pub struct Session {
    pub host: Host,
    pub commands: MultiplexedConnection,
    pub needs_check: Notify,
    pub broken: Notify,
    last_answer: Mutex<Instant>,
}

impl Session {
    pub fn on_answer(&self) {
        *self.last_answer.lock() = Instant::now();
    }

    /// When the server last showed that it is alive.
    pub fn last_answer(&self) -> Instant {
        *self.last_answer.lock()
    }
}

impl Primary {
    /// `changes` is told whenever the session may have changed.
    pub fn start(dialer: Arc<Dialer>, host: Host, changes: watch::Sender<()>) -> Self {
        let (publish, state) = watch::channel(None);
        let mut task = JoinSet::new();
        task.spawn(stay_connected(dialer, host.clone(), publish, changes));
        Self { host, state, _task: task }
    }

    pub fn session(&self) -> Result<Arc<Session>, StoreError> {
        self.state.borrow().clone().unwrap_or_else(|| Err(silent(&self.host)))
    }

    pub async fn tried(&self) {
        let _ = self.state.clone().wait_for(Option::is_some).await;
    }
}

async fn stay_connected(
    dialer: Arc<Dialer>,
    host: Host,
    state: watch::Sender<State>,
    changes: watch::Sender<()>,
) {
    let publish = |session| {
        state.send_replace(Some(session));
        changes.send_replace(());
    };
    loop {
        let next_try = Instant::now() + RETRY;
        let error = match dialer.primary(&host).await {
            Ok(mut connection) => {
                let session = Arc::new(Session {
                    host: host.clone(),
                    commands: connection.commands.clone(),
                    needs_check: Notify::new(),
                    broken: Notify::new(),
                    last_answer: Mutex::new(Instant::now()),
                });
                publish(Ok(Arc::clone(&session)));
                monitor(&mut connection, &session).await
            }
            Err(error) => error,
        };
        publish(Err(error));
        sleep_until(next_try).await;
    }
}

/// Returns when the connection is of no more use.
async fn monitor(connection: &mut Connection, session: &Session) -> StoreError {
    let host = &session.host;
    let lost = || StoreError::Unavailable(format!("lost the connection to Redis at {host}"));
    tokio::select! {
        _ = connection.driver.join_next() => lost(),
        () = session.broken.notified() => lost(),
        () = until_frozen(session) => silent(host),
    }
}

async fn until_frozen(session: &Session) {
    let (mut commands, ping) = (session.commands.clone(), cmd("PING"));
    loop {
        session.needs_check.notified().await;
        // Even an error is an answer.
        if timeout(PING_TIMEOUT, ping.exec_async(&mut commands)).await.is_err() {
            return;
        }
        sleep(RETRY).await;
    }
}
