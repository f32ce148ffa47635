//! The API: it takes up calls in order, no faster than its capacity, and never learns that a
//! caller has left. Nothing here scripts a collapse. One follows when the queue is longer than the
//! callers' timeouts and their retries keep it so.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use herdguard_core::policy::Frequency;
use herdguard_core::{Fault, Time};

use crate::dice::Dice;
use crate::fleet::{Reply, START};
use crate::scenario::{self, Failure, Outage, per_second};

/// How long it takes to turn a call away.
const REJECTION: Duration = Duration::from_millis(1);

/// A throttle lets a burst of this much of its rate through.
const THROTTLE_BURST: Duration = Duration::from_secs(1);

pub(crate) struct Api<'a> {
    model: scenario::Api,
    /// Those that have not yet ended.
    outages: &'a [Outage],
    free_at: Time,
    /// When each call in the queue is taken up.
    queue: VecDeque<Time>,
    /// The calls that it has yet to work on before it is warm.
    cold_calls: u32,
    /// When each call that it took while cold is answered.
    cold_answers: BinaryHeap<Reverse<Time>>,
    crashed_until: Time,
    pub crashes: u64,
    /// When the throttle's burst is whole again.
    throttle_full_at: Time,
    dice: Dice,
}

/// The time between calls at this rate.
fn gap(rate: Frequency) -> Duration {
    Duration::from_nanos((1e9 / per_second(rate)) as u64)
}

impl<'a> Api<'a> {
    pub fn new(model: scenario::Api, outages: &'a [Outage], seed: u64) -> Self {
        Self {
            model,
            outages,
            free_at: START,
            queue: VecDeque::new(),
            cold_calls: 0,
            cold_answers: BinaryHeap::new(),
            crashed_until: Time::ZERO,
            crashes: 0,
            throttle_full_at: Time::ZERO,
            dice: Dice::new(seed),
        }
    }

    /// What will become of a call. As nothing overtakes it, that is known when it arrives.
    pub fn call(&mut self, now: Time) -> (Time, Reply) {
        self.restart_if_due(now);
        let (mut latency, mut capacity) = (None, self.model.capacity);
        match self.outages.first().filter(|outage| START + outage.at <= now).map(|it| it.fault) {
            None => {}
            Some(Failure::Slow { latency: slower, capacity: less }) => {
                (latency, capacity) = (slower, less.unwrap_or(capacity));
            }
            Some(Failure::Throttle(rate)) if self.passes_throttle(rate, now) => {}
            Some(fault) => return self.fail(fault, now),
        }
        if self.is_crashed(now) {
            return self.fail(Failure::Refuse, now);
        }
        while self.queue.pop_front_if(|taken_up| *taken_up <= now).is_some() {}
        let taken_up = self.free_at.max(now);
        if taken_up > now {
            if self.queue.len() >= self.model.queue as usize {
                return (now + REJECTION, Reply::Status(503));
            }
            self.queue.push_back(taken_up);
        }
        let latency = latency.unwrap_or_else(|| self.latency());
        self.free_at = taken_up + self.slowed(gap(capacity));
        let answered = taken_up + self.slowed(latency);
        if self.cold_calls > 0 {
            self.cold_calls -= 1;
            self.cold_answers.push(Reverse(answered));
        }
        let next_down = self.outages.iter().find(|outage| outage.fault.is_down());
        match next_down.map(|it| (START + it.at, it.fault)).filter(|&(from, _)| from < answered) {
            // It was already connected, so it cannot be refused.
            Some((from, Failure::Refuse)) => (from, Reply::Fault(Fault::Reset)),
            Some((from, fault)) => self.fail(fault, from),
            None => (answered, Reply::Status(200)),
        }
    }

    /// A failure takes none of its capacity.
    pub fn fail(&mut self, fault: Failure, now: Time) -> (Time, Reply) {
        match fault {
            Failure::Hang | Failure::Slow { .. } => (Time::NEVER, Reply::Fault(Fault::Timeout)),
            Failure::Refuse => (now + REJECTION, Reply::Fault(Fault::Connect)),
            Failure::Reset => (now + self.latency(), Reply::Fault(Fault::Reset)),
            Failure::Status(status) => (now + self.latency(), Reply::Status(status)),
            Failure::Throttle(_) => (now + REJECTION, Reply::Status(429)),
        }
    }

    fn passes_throttle(&mut self, rate: Frequency, now: Time) -> bool {
        let full_at = self.throttle_full_at.max(now) + gap(rate);
        let passes = full_at <= now + THROTTLE_BURST.max(gap(rate));
        if passes {
            self.throttle_full_at = full_at;
        }
        passes
    }

    /// Whether it is down from a crash, which this call may be the cause of.
    fn is_crashed(&mut self, now: Time) -> bool {
        while self.cold_answers.peek().is_some_and(|answered| answered.0 <= now) {
            self.cold_answers.pop();
        }
        let crash = self.model.cold_start.and_then(|cold| cold.crash);
        if let Some(crash) = crash.filter(|_| self.cold_calls > 0 && now >= self.crashed_until)
            && self.cold_answers.len() >= crash.above as usize
        {
            self.crashes += 1;
            self.crashed_until = now + crash.lasts;
            self.start_afresh(now);
        }
        now < self.crashed_until
    }

    fn restart_if_due(&mut self, now: Time) {
        while let [over, later @ ..] = self.outages
            && START + over.end() <= now
        {
            self.outages = later;
            if over.fault.is_down() {
                self.start_afresh(now);
                self.cold_calls = self.model.cold_start.map_or(0, |cold| cold.calls);
            }
        }
    }

    fn start_afresh(&mut self, now: Time) {
        self.free_at = now;
        self.queue.clear();
        self.cold_answers.clear();
    }

    fn latency(&mut self) -> Duration {
        self.dice.between(self.model.fastest, self.model.slowest)
    }

    fn slowed(&self, span: Duration) -> Duration {
        let Some(cold) = self.model.cold_start.filter(|_| self.cold_calls > 0) else { return span };
        let lost = 1.0 - f64::from(cold.speed.millionths()) / 1e6;
        let speed = 1.0 - lost * f64::from(self.cold_calls) / f64::from(cold.calls);
        Duration::from_nanos((span.as_nanos() as f64 / speed) as u64)
    }
}

#[cfg(test)]
mod tests {
    use herdguard_core::policy::Percent;

    use super::*;
    use crate::scenario::{ColdStart, Crash};

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    const MODEL: scenario::Api = scenario::Api {
        fastest: ms(50),
        slowest: ms(50),
        capacity: Frequency { count: 10, per: ms(1000) },
        queue: 2,
        cold_start: Some(ColdStart { speed: Percent::whole(25), calls: 3, crash: None }),
    };

    fn took(api: &mut Api, at: u64) -> (u128, Reply) {
        let (answered, reply) = api.call(START + ms(at));
        (answered.since(START + ms(at)).as_millis(), reply)
    }

    #[test]
    fn calls_queue_behind_the_capacity_and_overflow_with_503() {
        let mut api = Api::new(MODEL, &[], 1);
        let [ok, full] = [200, 503].map(Reply::Status);
        let replies = [0, 0, 0, 0, 100].map(|at| took(&mut api, at));
        assert_eq!(replies, [(50, ok), (150, ok), (250, ok), (1, full), (250, ok)]);
    }

    #[test]
    fn an_outage_breaks_calls_in_progress_and_leaves_it_cold() {
        let outages = [Outage { at: ms(20), lasts: ms(100), fault: Failure::Refuse }];
        let mut api = Api::new(MODEL, &outages, 1);
        assert_eq!(took(&mut api, 0), (20, Reply::Fault(Fault::Reset)));
        assert_eq!(took(&mut api, 20), (1, Reply::Fault(Fault::Connect)));
        assert_eq!([1000, 2000, 3000, 4000].map(|at| took(&mut api, at).0), [200, 100, 66, 50]);
    }

    #[test]
    fn a_slow_spell_and_a_throttle_leave_it_warm() {
        let every = |gap| Frequency { count: 1, per: ms(gap) };
        let slow = Failure::Slow { latency: Some(ms(800)), capacity: Some(every(300)) };
        let outages = [
            Outage { at: ms(0), lasts: ms(1000), fault: slow },
            Outage { at: ms(2000), lasts: ms(1000), fault: Failure::Throttle(every(500)) },
        ];
        let mut api = Api::new(MODEL, &outages, 1);
        assert_eq!([0, 0, 1000].map(|at| took(&mut api, at).0), [800, 1100, 50]);
        let replies = [2000, 2100, 2200, 2500, 3000].map(|at| took(&mut api, at));
        let served = (50, Reply::Status(200));
        assert_eq!(replies, [served, served, (1, Reply::Status(429)), served, served]);
    }

    #[test]
    fn it_crashes_under_load_only_while_it_is_cold() {
        let crash = Some(Crash { above: 1, lasts: ms(500) });
        let cold_start = MODEL.cold_start.map(|cold| ColdStart { crash, ..cold });
        let outages = [Outage { at: ms(0), lasts: ms(100), fault: Failure::Refuse }];
        let mut api = Api::new(scenario::Api { cold_start, ..MODEL }, &outages, 1);
        let served = [100, 110, 600, 700, 1000, 2000, 2000].map(|at| took(&mut api, at).0 > 1);
        assert_eq!((served, api.crashes), ([true, false, false, true, true, true, true], 1));
    }
}
