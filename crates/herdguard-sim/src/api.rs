//! The API: it takes up calls in order, no faster than its capacity, and never learns that a
//! caller has left. Nothing here scripts a collapse. One follows when the queue is longer than the
//! callers' timeouts and their retries keep it so.

use std::collections::VecDeque;
use std::time::Duration;

use herdguard_core::{Fault, Time};

use crate::dice::Dice;
use crate::fleet::{Reply, START};
use crate::scenario::{self, Failure, Outage, per_second};

/// How long it takes to turn a call away.
const REJECTION: Duration = Duration::from_millis(1);

pub(crate) struct Api<'a> {
    model: scenario::Api,
    /// Those that have not yet ended.
    outages: &'a [Outage],
    /// Between the calls that it takes up, at full speed.
    gap: Duration,
    free_at: Time,
    /// When each call in the queue is taken up.
    queue: VecDeque<Time>,
    /// The calls that it has yet to work on before it is warm.
    cold_calls: u32,
    dice: Dice,
}

impl<'a> Api<'a> {
    pub fn new(model: scenario::Api, outages: &'a [Outage], seed: u64) -> Self {
        let gap = Duration::from_nanos((1e9 / per_second(model.capacity)) as u64);
        let (queue, dice) = (VecDeque::new(), Dice::new(seed));
        Self { model, outages, gap, free_at: START, queue, cold_calls: 0, dice }
    }

    /// What will become of a call. As nothing overtakes it, that is known when it arrives.
    pub fn call(&mut self, now: Time) -> (Time, Reply) {
        self.restart_if_due(now);
        let outage = self.outages.first().map(|outage| (START + outage.at, outage.fault));
        if let Some((_, fault)) = outage.filter(|&(from, _)| from <= now) {
            return self.fail(fault, now);
        }
        while self.queue.pop_front_if(|taken_up| *taken_up <= now).is_some() {}
        let taken_up = self.free_at.max(now);
        if taken_up > now {
            if self.queue.len() >= self.model.queue as usize {
                return (now + REJECTION, Reply::Status(503));
            }
            self.queue.push_back(taken_up);
        }
        let latency = self.latency();
        self.free_at = taken_up + self.slowed(self.gap);
        let answered = taken_up + self.slowed(latency);
        self.cold_calls = self.cold_calls.saturating_sub(1);
        match outage.filter(|&(from, _)| from < answered) {
            // It was already connected, so it cannot be refused.
            Some((from, Failure::Refuse)) => (from, Reply::Fault(Fault::Reset)),
            Some((from, fault)) => self.fail(fault, from),
            None => (answered, Reply::Status(200)),
        }
    }

    /// A failure takes none of its capacity.
    pub fn fail(&mut self, fault: Failure, now: Time) -> (Time, Reply) {
        match fault {
            Failure::Hang => (Time::NEVER, Reply::Fault(Fault::Timeout)),
            Failure::Refuse => (now + REJECTION, Reply::Fault(Fault::Connect)),
            Failure::Reset => (now + self.latency(), Reply::Fault(Fault::Reset)),
            Failure::Status(status) => (now + self.latency(), Reply::Status(status)),
        }
    }

    fn restart_if_due(&mut self, now: Time) {
        while let [over, later @ ..] = self.outages
            && START + over.end() <= now
        {
            (self.outages, self.free_at) = (later, now);
            self.queue.clear();
            self.cold_calls = self.model.cold_start.map_or(0, |cold| cold.calls);
        }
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
    use herdguard_core::policy::{Frequency, Percent};

    use super::*;
    use crate::scenario::ColdStart;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    const MODEL: scenario::Api = scenario::Api {
        fastest: ms(50),
        slowest: ms(50),
        capacity: Frequency { count: 10, per: ms(1000) },
        queue: 2,
        cold_start: Some(ColdStart { speed: Percent::whole(25), calls: 3 }),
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
}
