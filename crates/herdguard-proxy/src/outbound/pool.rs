//! One worker's idle connections, in a pool for each upstream.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use herdguard_core::Fault;
use herdguard_runtime::pipeline::Failure;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::sender::Sender;
use super::{Endpoint, HttpVersion};
use crate::net::alarm::Alarm;

const MAX_IDLE: usize = 256;

/// Below the usual 60 s or more of servers, so that it is seldom they who close first.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// One worker's pools, by the id of their upstream's settings.
#[derive(Default)]
pub struct Pools(RefCell<HashMap<u64, Rc<Pool>>>);

impl Pools {
    pub fn get(&self, id: u64) -> Rc<Pool> {
        Rc::clone(self.0.borrow_mut().entry(id).or_default())
    }

    /// Closes what is no longer usable, and forgets the pools that are empty and unused.
    pub fn sweep(&self, now: Instant) {
        let in_use = |pool: &Rc<Pool>| Rc::strong_count(pool) + Rc::weak_count(pool) > 1;
        self.0.borrow_mut().retain(|_, pool| pool.sweep(now) || in_use(pool));
    }
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "a connection is moved many times for each call")]
pub struct Pool {
    /// The newest is used first, so that surplus ones fall idle and close.
    idle: RefCell<Vec<Box<Connection>>>,
    /// The HTTP/2 connection that new calls use.
    shared: RefCell<Option<Box<Connection>>>,
    /// Held while it is being opened, so that a burst of calls opens one.
    opening: Mutex<()>,
    /// The upstream chose HTTP/1.1 when it was last offered both.
    declines_http2: Cell<bool>,
}

/// Dropping it closes it, which is how an abandoned attempt is cancelled.
pub struct Connection {
    pub sender: Sender,
    pub reused: bool,
    /// Times the wait for a response.
    pub(super) alarm: Alarm,
    /// What it was sent has been accepted, so its task is left to finish writing it.
    lingers: bool,
    pool: Weak<Pool>,
    retires: Instant,
    usable_until: Instant,
}

impl Pool {
    /// Whether an HTTP/1 connection can be written to at once, as for most calls.
    pub fn has_ready(&self, version: HttpVersion, now: Instant) -> bool {
        let is_ready = |it: &Connection| it.is_usable(now) && it.sender.is_ready();
        version == HttpVersion::Http1 && self.idle.borrow().last().is_some_and(|it| is_ready(it))
    }

    pub fn take_ready(&self, version: HttpVersion, now: Instant) -> Option<Box<Connection>> {
        let mut connection =
            self.has_ready(version, now).then(|| self.idle.borrow_mut().pop())??;
        (connection.reused, connection.lingers) = (true, false);
        Some(connection)
    }

    pub async fn connection(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        version: HttpVersion,
        deadline: Instant,
    ) -> Result<Box<Connection>, Failure> {
        let now = Instant::now();
        let http1 = version == HttpVersion::Http1
            || (version == HttpVersion::Either && self.declines_http2.get());
        while let Some(mut connection) = http1.then(|| self.take_idle(now)).flatten() {
            // One that is not ready is still writing a request that was answered early.
            if !connection.sender.is_ready() {
                tokio::task::yield_now().await;
            }
            if connection.sender.is_ready() {
                (connection.reused, connection.lingers) = (true, false);
                return Ok(connection);
            }
        }
        if version != HttpVersion::Http1
            && let Some(connection) = self.take_share(now)
        {
            return Ok(connection);
        }
        let opened = timeout_at(deadline, Box::pin(self.open(endpoint, version, http1))).await;
        opened.unwrap_or_else(|_| {
            let detail = format!("timed out after {:.1?}", deadline.saturating_duration_since(now));
            Err(Failure::timed_out(Fault::ConnectTimeout, detail))
        })
    }

    async fn open(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        version: HttpVersion,
        expects_http1: bool,
    ) -> Result<Box<Connection>, Failure> {
        let turn = if expects_http1 { None } else { Some(self.opening.lock().await) };
        if let Some(connection) = turn.as_ref().and_then(|_| self.take_share(Instant::now())) {
            return Ok(connection);
        }
        let _turn = turn.filter(|_| !self.declines_http2.get());
        let sender = endpoint.open(version).await?;
        if version != HttpVersion::Http1 {
            self.declines_http2.set(!sender.is_http2());
        }
        let retires = Instant::now() + endpoint.max_age;
        if let Some(sender) = sender.share() {
            self.shared.replace(Some(self.wrap(sender, retires)));
        }
        Ok(self.wrap(sender, retires))
    }

    fn wrap(self: &Rc<Self>, sender: Sender, retires: Instant) -> Box<Connection> {
        let pool = Rc::downgrade(self);
        Box::new(Connection {
            sender,
            reused: false,
            alarm: Alarm::new(),
            lingers: false,
            pool,
            retires,
            usable_until: retires,
        })
    }

    fn take_share(self: &Rc<Self>, now: Instant) -> Option<Box<Connection>> {
        let shared = self.shared.borrow();
        let shared = shared.as_ref().filter(|shared| shared.is_usable(now))?;
        let mut connection = self.wrap(shared.sender.share()?, shared.retires);
        connection.reused = true;
        Some(connection)
    }

    fn take_idle(&self, now: Instant) -> Option<Box<Connection>> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop()).find(|connection| connection.is_usable(now))
    }

    /// Closes what is no longer usable, and says whether anything is left.
    fn sweep(&self, now: Instant) -> bool {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|connection| connection.is_usable(now));
        let mut shared = self.shared.borrow_mut();
        shared.take_if(|shared| !shared.is_usable(now));
        !idle.is_empty() || shared.is_some()
    }
}

impl Connection {
    fn is_usable(&self, now: Instant) -> bool {
        now < self.usable_until && !self.sender.is_closed()
    }

    pub fn let_finish(&mut self) {
        self.lingers = true;
    }

    /// Keeps new calls off an HTTP/2 connection that has failed one. Those on it carry on.
    pub fn retire(&self) {
        if let Some(pool) = self.pool.upgrade().filter(|_| self.sender.is_http2()) {
            pool.shared.borrow_mut().take_if(|shared| shared.retires == self.retires);
        }
    }

    /// Returns it to its pool, once its exchange is complete.
    pub fn release(mut self: Box<Self>) {
        let Some(pool) = self.pool.upgrade().filter(|_| !self.sender.is_http2()) else { return };
        self.usable_until = self.retires.min(Instant::now() + MAX_IDLE_TIME);
        let mut idle = pool.idle.borrow_mut();
        if idle.len() < MAX_IDLE {
            idle.push(self);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let (Sender::Http1(_, task), false) = (&self.sender, self.lingers) {
            task.abort();
        }
    }
}
