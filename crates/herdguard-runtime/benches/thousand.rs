//! A thousand guards on one upstream and one real Redis. Each has the real store client, driver and
//! core, with connections of its own. Only the HTTP is left out.
//!
//! It prints each figure beside its target, and fails if one is missed.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../tests/store/server.rs"]
mod server;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use herdguard_config::Location;
use herdguard_core::policy::{Frequency, Per, Quota, RateLimit, UpstreamPolicy};
use herdguard_core::{Ending, Event, EventKind, Jitter, Outcome, Request};
use herdguard_runtime::driver::{
    Context, Departs, Guard, Next, Observer, StoreHandle, Subject, random_seed,
};
use herdguard_runtime::store::{self, Options};
use http::{Method, Uri};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use self::server::Server;

const GUARDS: usize = 1000;

/// These are idle until `NEWCOMERS_AT`, and then have far more calls than their share.
const NEWCOMERS: usize = 20;
const NEWCOMERS_AT: f64 = 10.0;
const NEWCOMER_CALLS: f64 = 50.0;

/// The span in which the rate's use and Redis's load are measured, in seconds from the first call.
const MEASURED: (f64, f64) = (3.0, 20.0);

const LATENCY: Duration = Duration::from_millis(100);

struct Workload {
    name: &'static str,
    /// Calls a second: the fleet's limit, and what each guard is offered.
    limit: u64,
    offered: f64,
}

const WORKLOADS: [Workload; 3] = [
    Workload { name: "saturated", limit: 5000, offered: 10.0 },
    Workload { name: "scarce", limit: 60, offered: 1.0 },
    Workload { name: "ample", limit: 20_000, offered: 5.0 },
];

/// A call that was sent, in seconds from the first call.
struct Sent {
    guard: usize,
    at: f64,
    waited: f64,
}

#[derive(Default)]
struct Log {
    sent: Mutex<Vec<Sent>>,
    refused: AtomicU64,
    store_failures: AtomicU64,
}

impl Observer for Log {
    fn observe(&self, events: &[Event], _: &Context<'_>) {
        for event in events {
            match event.kind {
                EventKind::StoreDown => self.store_failures.fetch_add(1, Relaxed),
                EventKind::Refused(_) => self.refused.fetch_add(1, Relaxed),
                _ => 0,
            };
        }
    }
}

async fn start_guard(url: &str, policy: &Arc<UpstreamPolicy>, log: &Arc<Log>) -> Arc<Guard> {
    let seed = || random_seed().unwrap();
    let options = Options { instance: format!("{:016x}", seed()), lazy: false };
    let store = store::open(&Location::parse(url, ".").unwrap(), options).await.unwrap();
    let store = StoreHandle::start(store, 1, seed()).await;
    let guard = Guard::new("api", Arc::clone(policy), seed(), log.clone(), Some(store));
    guard.ready().await;
    guard
}

async fn call(number: usize, guard: Arc<Guard>, start: Instant, log: Arc<Log>) {
    let (began, subject) = (Instant::now(), Subject::new(Method::GET, &Uri::default(), 0));
    let mut call = guard.begin(Request::default(), subject, Departs::Later);
    if let Next::Send { .. } = call.admitted().await {
        let (at, waited) = (start.elapsed().as_secs_f64(), began.elapsed().as_secs_f64());
        log.sent.lock().push(Sent { guard: number, at, waited });
        sleep(LATENCY).await;
        call.report(Outcome::status(200), true);
        call.end(Ending::Completed);
    }
}

/// Poisson arrivals.
async fn offer(number: usize, guard: Arc<Guard>, offered: f64, start: Instant, log: Arc<Log>) {
    let is_newcomer = number < NEWCOMERS;
    let (mut at, rate) = if is_newcomer { (NEWCOMERS_AT, NEWCOMER_CALLS) } else { (0.0, offered) };
    let (mut dice, mut calls) = (Jitter::new(number as u64), JoinSet::new());
    loop {
        at -= (1.0 - dice.up_to(Duration::from_secs(1)).as_secs_f64()).ln() / rate;
        if at > MEASURED.1 {
            return drop(calls.join_all().await);
        }
        sleep_until(start + Duration::from_secs_f64(at)).await;
        calls.spawn(call(number, Arc::clone(&guard), start, Arc::clone(&log)));
    }
}

/// The scripts that Redis has run, and the seconds of CPU that it has used.
fn work_done(server: &Server) -> (f64, f64) {
    let scripts: String =
        server.run::<redis::InfoDict>("INFO commandstats").get("cmdstat_evalsha").unwrap();
    let scripts = scripts.split([',', '=']).nth(1).unwrap().parse().unwrap();
    let cpu: redis::InfoDict = server.run("INFO cpu");
    (scripts, cpu.get::<f64>("used_cpu_sys").unwrap() + cpu.get::<f64>("used_cpu_user").unwrap())
}

/// By how many calls the busiest span of any length is ahead of the limit.
fn largest_burst(sent: &[Sent], limit: f64) -> f64 {
    let (mut least, mut largest) = (f64::MAX, 0.0f64);
    for (count, call) in sent.iter().enumerate() {
        let lead = count as f64 - call.at * limit;
        least = least.min(lead);
        largest = largest.max(lead - least + 1.0);
    }
    largest
}

/// Returns whether it is within its bounds.
fn figure(name: &str, value: f64, at_least: Option<f64>, at_most: Option<f64>) -> bool {
    let is_met = at_least.is_none_or(|it| value >= it) && at_most.is_none_or(|it| value <= it);
    let bounds = [at_least.map(|it| format!(">= {it}")), at_most.map(|it| format!("<= {it}"))];
    let target: String = bounds.into_iter().flatten().collect();
    let verdict = [["MISS", "ok"][usize::from(is_met)], ""][usize::from(target.is_empty())];
    println!("  {name:<44}{value:>10.2}   {target:<10}{verdict}");
    is_met
}

async fn play(workload: &Workload) -> bool {
    let (server, log) = (Server::start(""), Arc::new(Log::default()));
    let (limit, burst) = (workload.limit, workload.limit / 10);
    let mut policy = UpstreamPolicy::default();
    let per = Duration::from_secs(1);
    policy.limits.rates = vec![RateLimit { limit: Frequency { count: limit, per }, burst }];
    policy.limits.quotas = vec![Quota::new(20_000_000_000, Per::Month)];
    let (policy, mut guards) = (Arc::new(policy), Vec::new());
    for _ in 0..GUARDS {
        guards.push(start_guard(&server.url(), &policy, &log).await);
    }
    while guards.iter().any(|guard| (guard.status().state.fleet_size as usize) < GUARDS) {
        sleep(Duration::from_millis(100)).await;
    }

    let (start, mut callers) = (Instant::now(), JoinSet::new());
    for (number, guard) in guards.iter().enumerate() {
        callers.spawn(offer(number, Arc::clone(guard), workload.offered, start, log.clone()));
    }
    let mut work = Vec::new();
    for at in [MEASURED.0, MEASURED.1] {
        sleep_until(start + Duration::from_secs_f64(at)).await;
        work.push(work_done(&server));
    }
    callers.join_all().await;
    let (refused, store_failures) = (log.refused.load(Relaxed), log.store_failures.load(Relaxed));

    let paused_at = Instant::now();
    guards[0].set_paused(true).await.unwrap();
    while !guards.iter().all(|guard| guard.status().state.paused) {
        sleep(Duration::from_millis(5)).await;
    }
    let news_took = paused_at.elapsed().as_secs_f64();

    let (sent, limit, span) = (log.sent.lock(), limit as f64, MEASURED.1 - MEASURED.0);
    let measured = || sent.iter().filter(|call| (MEASURED.0..MEASURED.1).contains(&call.at));
    let mut waits: Vec<_> = measured().map(|call| call.waited * 1e3).collect();
    waits.sort_by(f64::total_cmp);
    let is_saturated = workload.offered * GUARDS as f64 > limit;
    println!("{}", workload.name);
    let mut met = vec![
        figure("largest burst", largest_burst(&sent, limit), None, Some(burst as f64)),
        figure(
            "% of the rate used",
            waits.len() as f64 / span / limit * 100.0,
            is_saturated.then_some(90.0),
            None,
        ),
        figure("calls refused", refused as f64, None, (!is_saturated).then_some(0.0)),
        figure("median wait, ms", waits[waits.len() / 2], None, None),
        figure("wait at p99, ms", waits[waits.len() * 99 / 100], None, None),
        figure("syncs/s", (work[1].0 - work[0].0) / span, None, None),
        figure("Redis cores", (work[1].1 - work[0].1) / span, None, Some(1.0)),
        figure("guards that found the store down", store_failures as f64, None, Some(0.0)),
        figure("a pause reaches all, ms", news_took * 1e3, None, Some(100.0)),
    ];
    // Under a scarce rate, a guard's share of two seconds is less than one call.
    let share = 2.0 * limit / GUARDS as f64;
    if is_saturated && share >= 1.0 {
        let served = |number| {
            measured().filter(|it| it.guard == number && it.at < NEWCOMERS_AT + 2.0).count() as f64
        };
        let least = (0..NEWCOMERS).map(served).fold(f64::MAX, f64::min);
        met.push(figure(
            "% of its share in 2 s, the worst newcomer",
            least / share * 100.0,
            Some(90.0),
            None,
        ));
    }
    met.into_iter().all(|is_met| is_met)
}

fn main() -> ExitCode {
    // Two for each guard, here and in Redis, which inherits the limit.
    rlimit::increase_nofile_limit(8 * GUARDS as u64).unwrap();
    let mut is_met = true;
    for workload in &WORKLOADS {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        is_met &= runtime.block_on(play(workload));
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
