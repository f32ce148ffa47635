//! The retry storm, the runaway loop and the stuck agent, on real sockets.
//!
//! Each is played on two sides at once: the same requests go straight to one API, and through a
//! guard to its twin. Only the fault is scripted. The totals are counted at the APIs and callers.

mod api;
mod callers;
mod chat;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use herdguard_core::Jitter;
use herdguard_core::policy::Money;
use serde::Serialize;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::background::Background;
use api::Api;
use callers::Callers;
pub use chat::{Billed, Cost};

const STUCK_ORDERS: u64 = 4;
const GLANCE: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);

/// Service is back once no attempt has failed for this long, which is above the callers' timeout.
const CALM: Duration = Duration::from_secs(4);

/// Half a second's work. Behind a longer queue, attempts may only have yet to time out.
const BACKLOG: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Incident {
    RetryStorm,
    RunawayLoop,
    StuckAgent,
}

#[derive(Debug, Clone, Copy)]
pub enum Scene {
    Down(Duration),
    Restarted,
    Stuck(u64),
    AgentStarted,
    /// Each second: the time so far, and the unguarded and guarded sides.
    Pulse(Duration, [Pulse; 2]),
}

/// The last second on one side.
#[derive(Debug, Clone, Copy)]
pub struct Pulse {
    pub calls: usize,
    pub served: usize,
    pub queued: usize,
    /// Since the start.
    pub bill: Money,
}

#[derive(Debug, Clone, Serialize)]
pub struct Totals {
    /// Less the stuck orders and the stuck agent, which no side can help.
    pub requests: usize,
    pub served: usize,
    pub failed: usize,
    /// Still being tried at the end.
    pub unfinished: usize,
    /// All that reached the API.
    pub calls: usize,
    /// Those during the outage, or for the stuck orders or agent.
    pub doomed_calls: usize,
    pub peak_per_second: usize,
    /// From the restart to the last attempt that failed, if calm followed and no backlog is left.
    pub recovery_ms: Option<u64>,
    /// From the ledger of an API that bills by tokens.
    #[serde(flatten)]
    pub billed: Option<Billed>,
}

/// Two like APIs, for one incident.
pub struct Twins {
    incident: Incident,
    apis: [Arc<Api>; 2],
    /// One for each side, so that the flood on one does not slow the other.
    threads: [Background; 2],
    runtime: Runtime,
}

impl Twins {
    pub fn new(incident: Incident) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let threads = [Background::start("unguarded")?, Background::start("guarded")?];
        let [one, other] = threads.each_ref().map(|thread| {
            let _within = thread.handle.enter();
            Api::start()
        });
        Ok(Self { incident, apis: [one?, other?], threads, runtime })
    }

    /// The API that the guard is to stand before.
    pub fn guarded_api(&self) -> SocketAddr {
        self.apis[1].address
    }

    /// Gives the unguarded and guarded totals, or `None` if it is interrupted.
    pub fn play(
        self,
        guard_url: String,
        length: Duration,
        interrupted: &AtomicBool,
        tell: &dyn Fn(Scene),
    ) -> Option<[Totals; 2]> {
        let callers = [format!("http://{}", self.apis[0].address), guard_url].map(Callers::new);
        let sides = [0, 1].map(|side| Side { api: &self.apis[side], callers: &callers[side] });
        let start = Instant::now();
        let watch = async {
            let mut due = SECOND;
            while start.elapsed() < length && !interrupted.load(Ordering::Relaxed) {
                sleep(GLANCE).await;
                if start.elapsed() >= due {
                    tell(Scene::Pulse(due, sides.map(Side::pulse)));
                    due += SECOND;
                }
            }
        };
        let outage = (start + length / 10, start + length * 2 / 5);
        self.runtime.block_on(async {
            tokio::select! {
                () = watch => {}
                () = self.traffic(&callers, start + length) => {}
                () = self.fault(&callers, outage, tell) => {}
            }
        });
        let outage = (self.incident == Incident::RetryStorm).then_some(outage);
        (!interrupted.load(Ordering::Relaxed))
            .then(|| sides.map(|side| side.totals(self.incident, outage)))
    }

    /// Never ends.
    async fn fault(
        &self,
        callers: &[Arc<Callers>; 2],
        (from, until): (Instant, Instant),
        tell: &dyn Fn(Scene),
    ) {
        sleep_until(from.into()).await;
        let mut loops = JoinSet::new();
        match self.incident {
            Incident::RetryStorm => {
                self.apis.iter().for_each(|api| api.state.lock().down = true);
                tell(Scene::Down(until - from));
                sleep_until(until.into()).await;
                self.apis.iter().for_each(|api| api.restart());
                tell(Scene::Restarted);
            }
            Incident::RunawayLoop => {
                for order in 1..=STUCK_ORDERS {
                    for (side, thread) in callers.iter().zip(&self.threads) {
                        loops.spawn_on(Arc::clone(side).stuck_order(order), &thread.handle);
                    }
                }
                tell(Scene::Stuck(STUCK_ORDERS));
            }
            Incident::StuckAgent => {
                for (side, thread) in callers.iter().zip(&self.threads) {
                    loops.spawn_on(Arc::clone(side).agent(), &thread.handle);
                }
                tell(Scene::AgentStarted);
            }
        }
        std::future::pending().await
    }

    /// Gives both sides the same Poisson arrivals. Never ends.
    async fn traffic(&self, callers: &[Arc<Callers>; 2], end: Instant) {
        let (rate, is_chat) = match self.incident {
            Incident::RetryStorm => (45.0, false),
            Incident::RunawayLoop => (2.0, false),
            Incident::StuckAgent => (5.0, true),
        };
        let mut random = Jitter::new(getrandom::u64().unwrap_or_default());
        let (mut next, mut requests) = (Instant::now(), JoinSet::new());
        for order in 1.. {
            // A call that the end cut off would be in the guard's count and not yet in the API's.
            if is_chat && next + SECOND > end {
                break;
            }
            for (side, thread) in callers.iter().zip(&self.threads) {
                side.results.lock().requests += 1;
                requests.spawn_on(Arc::clone(side).request(order, is_chat), &thread.handle);
            }
            while requests.try_join_next().is_some() {}
            let uniform = random.up_to(SECOND).as_secs_f64();
            next += Duration::try_from_secs_f64(-(1.0 - uniform).ln() / rate).unwrap_or_default();
            sleep_until(next.into()).await;
        }
        std::future::pending().await
    }
}

#[derive(Clone, Copy)]
struct Side<'a> {
    api: &'a Api,
    callers: &'a Callers,
}

impl Side<'_> {
    fn pulse(self) -> Pulse {
        let recent = |at: &Instant| at.elapsed() < SECOND;
        let (state, results) = (self.api.state.lock(), self.callers.results.lock());
        Pulse {
            calls: state.arrivals.iter().rev().take_while(|(at, _)| recent(at)).count(),
            served: results.served.iter().rev().take_while(|at| recent(at)).count(),
            queued: self.api.queued(),
            bill: state.ledger.cost(),
        }
    }

    fn totals(self, incident: Incident, outage: Option<(Instant, Instant)>) -> Totals {
        let (state, results) = (self.api.state.lock(), self.callers.results.lock());
        let arrivals = &state.arrivals;
        let doomed = |&&(at, stuck): &&(Instant, bool)| {
            stuck || outage.is_some_and(|(from, until)| (from..until).contains(&at))
        };
        let within_a_second = |(index, (at, _)): (usize, &(Instant, bool))| {
            arrivals.partition_point(|(other, _)| *other < *at + SECOND) - index
        };
        let recovery = outage.and_then(|(_, restart)| {
            let trouble = results.last_trouble.map_or(restart, |at| at.max(restart));
            let serving = results.served.last().is_some_and(|at| at.elapsed() < SECOND);
            let is_calm = trouble.elapsed() >= CALM && self.api.queued() < BACKLOG;
            (serving && is_calm).then(|| (trouble - restart).as_millis() as u64)
        });
        Totals {
            requests: results.requests,
            served: results.served.len(),
            failed: results.failed,
            unfinished: results.requests - results.served.len() - results.failed,
            calls: arrivals.len(),
            doomed_calls: arrivals.iter().filter(doomed).count(),
            peak_per_second: arrivals.iter().enumerate().map(within_a_second).max().unwrap_or(0),
            recovery_ms: recovery,
            billed: (incident == Incident::StuckAgent).then(|| state.ledger.billed()),
        }
    }
}
