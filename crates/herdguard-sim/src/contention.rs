//! The model of "Exponential Backoff And Jitter" (AWS, 2015), on our own backoff code.
//!
//! Each client must write once to one versioned row: it reads the version, writes with it, and on
//! a mismatch backs off and starts again. It never gives up, so it uses [`Backoff`] directly, and
//! not a call of the core, which stops at ten attempts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use herdguard_core::Jitter;
use herdguard_core::policy::Backoff;

use crate::dice::Dice;

/// `None` retries at once.
pub const STRATEGIES: [Option<Backoff>; 5] = [
    None,
    Some(Backoff::Exponential),
    Some(Backoff::EqualJitter),
    Some(Backoff::FullJitter),
    Some(Backoff::DecorrelatedJitter),
];

/// The work grows with the square of this.
pub const MAX_CLIENTS: u32 = 1000;

const CAP: Duration = Duration::from_secs(2);

/// The means over all trials, rounded down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Means {
    /// Writes, whether or not they succeeded.
    pub calls: u64,
    pub completion: Duration,
}

#[derive(Clone, Copy, Default)]
struct Client {
    /// What it read, if its write is on the way.
    version: Option<u32>,
    retries: u32,
    last_delay: Duration,
}

/// Completion times vary by 1.4% between runs of 100 trials, so it makes more where they are cheap.
pub fn trials(clients: u32) -> u32 {
    (10_000_000 / clients.saturating_pow(2).max(1)).clamp(100, 1000)
}

/// `progress` is told of each trial that has been played.
pub fn contend(
    strategy: Option<Backoff>,
    clients: u32,
    seed: u64,
    progress: &mut dyn FnMut(),
) -> Means {
    let mut dice = Dice::new(seed);
    let mut jitter = Jitter::new(dice.seed());
    let (mut calls, mut time) = (0, Duration::ZERO);
    let trials = trials(clients);
    for _ in 0..trials {
        let (writes, completion) = trial(strategy, clients as usize, &mut dice, &mut jitter);
        (calls, time) = (calls + writes, time + completion);
        progress();
    }
    Means { calls: calls / u64::from(trials), completion: time / trials }
}

fn trial(
    strategy: Option<Backoff>,
    clients: usize,
    dice: &mut Dice,
    jitter: &mut Jitter,
) -> (u64, Duration) {
    let mut leg = || Duration::from_nanos((dice.normal(10.0, 2.0).abs() * 1e6) as u64);
    // When each client's next message reaches the row.
    let mut due: BinaryHeap<_> = (0..clients).map(|index| Reverse((leg(), index))).collect();
    let mut clients = vec![Client::default(); clients];
    let (mut version, mut writes, mut completion) = (0, 0, Duration::ZERO);
    while let Some(Reverse((now, index))) = due.pop() {
        let (client, replied) = (&mut clients[index], now + leg());
        let Some(read) = client.version.take() else {
            client.version = Some(version);
            due.push(Reverse((replied + leg(), index)));
            continue;
        };
        writes += 1;
        if read == version {
            (version, completion) = (version + 1, completion.max(replied));
            continue;
        }
        client.retries += 1;
        client.last_delay = strategy.map_or(Duration::ZERO, |backoff| {
            backoff.delay(base(backoff), CAP, client.retries, client.last_delay, jitter)
        });
        due.push(Reverse((replied + client.last_delay + leg(), index)));
    }
    (writes, completion)
}

/// The model's base is 5 ms, but it doubles that before the first retry, and we after it.
fn base(backoff: Backoff) -> Duration {
    Duration::from_millis(if backoff == Backoff::DecorrelatedJitter { 5 } else { 10 })
}
