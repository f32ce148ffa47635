//! Keeps one connection to one primary, in the background, so that no exchange waits for it.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::Host;
use redis::aio::MultiplexedConnection;
use redis::cmd;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use super::dial::{Connection, Dialer, RETRY, silent};
use crate::store::StoreError;

/// A server that misses an exchange and then a ping is given up for frozen.
const PING_LIMIT: Duration = Duration::from_millis(300);

/// `None` until the first try has ended.
type State = Option<Result<Arc<Line>, StoreError>>;

pub struct Link {
    pub host: Host,
    state: watch::Receiver<State>,
    _keeper: JoinSet<()>,
}

/// One connection's life. A complaint about it cannot reach its successor.
pub struct Line {
    pub commands: MultiplexedConnection,
    pub doubted: Notify,
    pub broken: Notify,
}

impl Link {
    pub fn start(dialer: Arc<Dialer>, host: Host) -> Self {
        let (publish, state) = watch::channel(None);
        let mut keeper = JoinSet::new();
        keeper.spawn(keep(dialer, host.clone(), publish));
        Self { host, state, _keeper: keeper }
    }

    pub fn line(&self) -> Result<Arc<Line>, StoreError> {
        self.state.borrow().clone().unwrap_or_else(|| Err(silent(&self.host)))
    }

    pub async fn tried(&self) {
        let _ = self.state.clone().wait_for(Option::is_some).await;
    }
}

async fn keep(dialer: Arc<Dialer>, host: Host, state: watch::Sender<State>) {
    loop {
        let next_try = tokio::time::Instant::now() + RETRY;
        let error = match dialer.primary(&host).await {
            Ok(mut connection) => {
                let commands = connection.commands.clone();
                let line =
                    Arc::new(Line { commands, doubted: Notify::new(), broken: Notify::new() });
                state.send_replace(Some(Ok(Arc::clone(&line))));
                watch_over(&mut connection, &line, &host).await
            }
            Err(error) => error,
        };
        state.send_replace(Some(Err(error)));
        sleep_until(next_try).await;
    }
}

/// Returns when the connection is of no more use.
async fn watch_over(connection: &mut Connection, line: &Line, host: &Host) -> StoreError {
    let lost = || StoreError::Unavailable(format!("lost the connection to Redis at {host}"));
    tokio::select! {
        _ = connection.driver.join_next() => lost(),
        () = line.broken.notified() => lost(),
        () = until_frozen(line) => silent(host),
    }
}

async fn until_frozen(line: &Line) {
    let (mut commands, ping) = (line.commands.clone(), cmd("PING"));
    loop {
        line.doubted.notified().await;
        // Even an error is an answer.
        if timeout(PING_LIMIT, ping.exec_async(&mut commands)).await.is_err() {
            return;
        }
        sleep(RETRY).await;
    }
}
