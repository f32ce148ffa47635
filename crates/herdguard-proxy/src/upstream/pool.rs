//! One worker's idle connections to one upstream.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use herdguard_core::Fault;
use hyper::client::conn::http1::SendRequest;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use super::{Endpoint, Failure};
use crate::body::Outgoing;

const MOST_IDLE: usize = 256;

/// Below the usual 60 s or more of servers, so that it is seldom they who close first.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pool {
    /// The newest is used first, so that surplus ones fall idle and close.
    idle: RefCell<Vec<Connection>>,
}

/// Dropping it closes it, which is how an abandoned attempt is cancelled.
pub struct Connection {
    pub sender: SendRequest<Outgoing>,
    pub reused: bool,
    task: AbortHandle,
    /// What it was sent has been accepted, so its task is left to finish writing it.
    lingers: bool,
    pool: Weak<Pool>,
    retires: Instant,
    usable_until: Instant,
}

impl Pool {
    pub async fn connection(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        deadline: Instant,
    ) -> Result<Connection, Failure> {
        let now = Instant::now();
        while let Some(mut connection) = self.take_idle(now) {
            // One that is not ready is still writing a request that was answered early.
            if !connection.sender.is_ready() {
                tokio::task::yield_now().await;
            }
            if connection.sender.is_ready() {
                (connection.reused, connection.lingers) = (true, false);
                return Ok(connection);
            }
        }
        let Ok(opened) = timeout_at(deadline, Box::pin(endpoint.open())).await else {
            let detail = format!("timed out after {:.1?}", deadline.saturating_duration_since(now));
            return Err(Failure::new(Fault::ConnectTimeout, detail));
        };
        let (sender, task) = opened?;
        let (pool, retires) = (Rc::downgrade(self), Instant::now() + endpoint.max_age);
        Ok(Connection {
            sender,
            reused: false,
            task,
            lingers: false,
            pool,
            retires,
            usable_until: retires,
        })
    }

    fn take_idle(&self, now: Instant) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop()).find(|connection| connection.is_usable(now))
    }

    /// Closes what is no longer usable, and says whether anything is left.
    pub fn sweep(&self, now: Instant) -> bool {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|connection| connection.is_usable(now));
        !idle.is_empty()
    }
}

impl Connection {
    fn is_usable(&self, now: Instant) -> bool {
        now < self.usable_until && !self.sender.is_closed()
    }

    pub fn let_finish(&mut self) {
        self.lingers = true;
    }

    /// Returns it to its pool, once its exchange is complete.
    pub fn release(mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        self.usable_until = self.retires.min(Instant::now() + LONGEST_IDLE);
        let mut idle = pool.idle.borrow_mut();
        if idle.len() < MOST_IDLE {
            idle.push(self);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.lingers {
            self.task.abort();
        }
    }
}
