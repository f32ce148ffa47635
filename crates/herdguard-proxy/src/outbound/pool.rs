//! One worker's idle connections, in a pool for each upstream.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use herdguard_core::Fault;
use herdguard_runtime::deadline::timeout_at;
use herdguard_runtime::pipeline::Failure;
use tokio::time::Instant;

use super::multiplex::{Multiplexed, Shared};
use super::sender::Sender;
use super::site_pools::{SitePool, SitePools};
use super::staleness::Staleness;
use super::{Endpoint, HttpVersion};
use crate::net::Site;
use crate::net::alarm::Alarm;

const MAX_IDLE: usize = 256;

/// Below the usual 60 s or more of servers, so that it is seldom they who close first.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// How long before a server's announced timeout a connection is given up, as a request takes time
/// to get there.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pools {
    /// By the id of their upstream's settings.
    upstreams: RefCell<HashMap<u64, Rc<Pool>>>,
    sites: RefCell<SitePools>,
}

impl Pools {
    pub fn get(&self, id: u64, endpoint: &Endpoint) -> Rc<Pool> {
        Rc::clone(self.upstreams.borrow_mut().entry(id).or_insert_with(|| Pool::new(endpoint)))
    }

    /// For one host of an upstream that has `hosts`.
    pub fn at(&self, id: u64, pattern: &Endpoint, site: &Site) -> Result<Rc<SitePool>, String> {
        self.sites.borrow_mut().get(id, pattern, site)
    }

    /// Closes what is no longer usable, and forgets the pools that are empty and unused.
    pub fn sweep(&self, now: Instant) {
        self.upstreams.borrow_mut().retain(|_, pool| pool.sweep(now) || pool.is_in_use());
        self.sites.borrow_mut().sweep(now);
    }
}

pub struct Pool {
    /// The newest is used first, so that surplus ones fall idle and close. They are boxed, as a
    /// connection is moved many times for each call.
    idle: RefCell<VecDeque<Box<Connection>>>,
    multiplexed: Multiplexed,
    /// The upstream chose HTTP/1.1 when it was last offered both.
    declines_http2: Cell<bool>,
    staleness: Arc<Staleness>,
}

/// Whether an HTTP/1 connection that has lain idle will do. The server may be closing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Allowed,
    Never,
}

/// Dropping it closes it, which is how an abandoned attempt is cancelled.
pub struct Connection {
    pub sender: Sender,
    /// When it was taken from the pool. `None` for a new one, and once it has answered.
    reused_at: Option<Instant>,
    /// Times the wait for a response.
    pub(super) alarm: Alarm,
    /// What it was sent has been accepted, so its task is left to finish writing it.
    lingers: bool,
    pool: Weak<Pool>,
    /// In HTTP/2, the connection of which this is one stream.
    shared: Option<Rc<Shared>>,
    retires: Instant,
    idle_since: Instant,
    max_idle_time: Duration,
    usable_until: Instant,
}

impl Pool {
    pub fn new(endpoint: &Endpoint) -> Rc<Self> {
        let (idle, multiplexed, declines_http2) = Default::default();
        let staleness = Arc::clone(&endpoint.staleness);
        Rc::new(Self { idle, multiplexed, declines_http2, staleness })
    }

    /// Whether an HTTP/1 connection can be written to at once, as for most calls.
    pub fn has_ready(&self, version: HttpVersion, reuse: Reuse, now: Instant) -> bool {
        let is_ready = |it: &Connection| self.is_usable(it, now) && it.sender.is_ready();
        (version, reuse) == (HttpVersion::Http1, Reuse::Allowed)
            && self.idle.borrow().back().is_some_and(|it| is_ready(it))
    }

    pub fn take_ready(
        &self,
        version: HttpVersion,
        reuse: Reuse,
        now: Instant,
    ) -> Option<Box<Connection>> {
        self.has_ready(version, reuse, now).then(|| self.take_idle(now))?
    }

    /// Gives only a connection on which the request can be written at once.
    pub async fn connection(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        version: HttpVersion,
        reuse: Reuse,
        deadline: Instant,
    ) -> Result<Box<Connection>, Failure> {
        let now = Instant::now();
        if self.expects_http1(version) && reuse == Reuse::Never {
            // The new one will take its place.
            self.idle.borrow_mut().pop_front();
        } else if self.expects_http1(version) {
            while let Some(connection) = self.take_idle(now) {
                // One that is not ready is still writing a request that was answered early.
                if !connection.sender.is_ready() {
                    tokio::task::yield_now().await;
                }
                if connection.sender.is_ready() {
                    return Ok(connection);
                }
            }
        }
        if let Some(connection) = self.take_stream(version, now) {
            return Ok(connection);
        }
        timeout_at(deadline, Box::pin(self.open(endpoint, version))).await.unwrap_or_else(|| {
            let detail = format!("timed out after {:.1?}", deadline.saturating_duration_since(now));
            Err(Failure::timed_out(Fault::ConnectTimeout, detail))
        })
    }

    fn expects_http1(&self, version: HttpVersion) -> bool {
        version == HttpVersion::Http1
            || (version == HttpVersion::Either && self.declines_http2.get())
    }

    async fn open(
        self: &Rc<Self>,
        endpoint: &Endpoint,
        version: HttpVersion,
    ) -> Result<Box<Connection>, Failure> {
        let mut turn = None;
        while turn.is_none() && !self.expects_http1(version) {
            if let Some(connection) = self.take_stream(version, Instant::now()) {
                return Ok(connection);
            }
            turn = self.multiplexed.turn_to_open().await;
        }
        let sender = endpoint.open(version).await?;
        if version != HttpVersion::Http1 {
            self.declines_http2.set(!sender.is_http2());
        }
        let now = Instant::now();
        let retires = now + endpoint.max_age;
        let shared = sender.share().map(|sender| self.multiplexed.add(sender, now, retires));
        Ok(self.wrap(sender, shared, retires))
    }

    fn wrap(
        self: &Rc<Self>,
        sender: Sender,
        shared: Option<Rc<Shared>>,
        retires: Instant,
    ) -> Box<Connection> {
        Box::new(Connection {
            sender,
            reused_at: None,
            alarm: Alarm::new(),
            lingers: false,
            pool: Rc::downgrade(self),
            shared,
            retires,
            idle_since: retires,
            max_idle_time: MAX_IDLE_TIME,
            usable_until: retires,
        })
    }

    fn take_stream(self: &Rc<Self>, version: HttpVersion, now: Instant) -> Option<Box<Connection>> {
        if version == HttpVersion::Http1 {
            return None;
        }
        let shared = self.multiplexed.take(now, &self.staleness)?;
        let mut connection = self.wrap(shared.sender.share()?, Some(shared), now);
        connection.reused_at = Some(now);
        Some(connection)
    }

    fn take_idle(&self, now: Instant) -> Option<Box<Connection>> {
        let mut idle = self.idle.borrow_mut();
        let mut connection =
            std::iter::from_fn(|| idle.pop_back()).find(|it| self.is_usable(it, now))?;
        (connection.reused_at, connection.lingers) = (Some(now), false);
        Some(connection)
    }

    fn is_usable(&self, connection: &Connection, now: Instant) -> bool {
        now < connection.usable_until
            && !connection.sender.is_closed()
            && !self.staleness.covers(connection.idle_since)
    }

    pub(super) fn is_in_use(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) + Rc::weak_count(self) > 1
    }

    pub(super) fn idle_count(&self) -> usize {
        self.idle.borrow().len()
    }

    /// Closes the oldest idle connections, and says how many.
    pub(super) fn close_idle(&self, at_most: usize) -> usize {
        let count = at_most.min(self.idle_count());
        self.idle.borrow_mut().drain(..count);
        count
    }

    /// Closes what is no longer usable, and says whether anything is left.
    pub(super) fn sweep(&self, now: Instant) -> bool {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|connection| self.is_usable(connection, now));
        self.multiplexed.sweep(now, &self.staleness) || !idle.is_empty()
    }
}

impl Connection {
    pub fn is_reused(&self) -> bool {
        self.reused_at.is_some()
    }

    pub fn let_finish(&mut self) {
        self.lingers = true;
    }

    /// `keep_alive` is how long the server says that it keeps the connection when it is idle.
    pub fn on_response(&mut self, keep_alive: Option<Duration>) {
        self.reused_at = None;
        if let Some(timeout) = keep_alive {
            self.max_idle_time = (timeout - KEEP_ALIVE_MARGIN.min(timeout / 2)).min(MAX_IDLE_TIME);
        }
    }

    /// Keeps new calls off an HTTP/2 connection that has failed one. Those on it carry on.
    pub fn retire(&self) {
        if let Some(shared) = &self.shared {
            shared.retires.set(Instant::now());
        }
    }

    /// Returns it to its pool, once its exchange is complete.
    pub fn release(mut self: Box<Self>) {
        let Some(pool) = self.pool.upgrade().filter(|_| !self.sender.is_http2()) else { return };
        self.idle_since = Instant::now();
        self.usable_until = self.retires.min(self.idle_since + self.max_idle_time);
        let mut idle = pool.idle.borrow_mut();
        if idle.len() < MAX_IDLE {
            idle.push_back(self);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // It broke, timed out or was given up on, and may have been dead when it was taken.
        if let Some(at) = self.reused_at.filter(|_| self.sender.is_unanswered())
            && let Some(pool) = self.pool.upgrade()
        {
            pool.staleness.condemn_those_idle_at(at);
        }
        if !self.lingers {
            self.sender.abort();
        }
    }
}
