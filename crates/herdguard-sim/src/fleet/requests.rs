//! One request, from its arrival until it is served or given up. Each has one timer at a time.

use std::time::SystemTime;

use herdguard_core::policy::Meaning;
use herdguard_core::{Call, Ending, Fault, Outcome, Request, Step, Time, classify, read_limits};

use super::timers::{Owner, Ticket, wakes_at};
use super::{Arrival, CALENDAR, Fleet, Kind, Reply, START, World};

pub(super) struct Open {
    arrival: Arrival,
    call: Call,
    /// Made so far, since the start or since the last turn of its loop.
    calls: u8,
    hangs_up: Time,
    stage: Stage,
    pub ticket: Ticket,
}

/// What a request's timer is for.
#[derive(Clone, Copy)]
enum Stage {
    Admission,
    Departure { deadline: Time },
    Reply(Reply),
    Health(Reply),
    HangUp,
    NextCall,
    Sequel,
}

impl<W: World> Fleet<W> {
    pub(super) fn arrive(&mut self, arrival: Arrival) {
        self.world.begin(&arrival);
        let (call, hangs_up) = self.begin(&arrival);
        let (stage, ticket) = (Stage::Admission, Ticket::default());
        let place = self.open.insert(Open { arrival, call, calls: 1, hangs_up, stage, ticket });
        self.admit(place);
        self.follow_up(arrival.instance, Some(&arrival));
    }

    pub(super) fn resume(&mut self, place: usize, ticket: Ticket) {
        let Some(open) = self.open.get(place).filter(|open| open.ticket == ticket) else { return };
        let (arrival, stage) = (open.arrival, open.stage);
        if let Stage::Admission = stage {
            self.instances[arrival.instance].sleepers.remove(&open.call.id());
        }
        match stage {
            Stage::Admission if self.now < open.hangs_up => self.admit(place),
            Stage::Admission | Stage::HangUp => self.end_call(place, false),
            Stage::Departure { deadline } => self.send(place, deadline),
            Stage::Reply(reply) => self.report(place, reply),
            Stage::Health(reply) => {
                let outcome = match reply {
                    Reply::Status(status) => Outcome::status(status),
                    Reply::Fault(fault) => Outcome::Failed(fault),
                };
                let core = &mut self.instances[arrival.instance].core;
                core.report_health(&mut self.open[place].call, Some(outcome), self.now);
                self.admit(place);
            }
            Stage::NextCall | Stage::Sequel => {
                if let Stage::Sequel = stage {
                    self.world.begin(&arrival);
                }
                let (call, hangs_up) = self.begin(&arrival);
                let open = &mut self.open[place];
                (open.call, open.hangs_up, open.calls) = (call, hangs_up, open.calls + 1);
                self.admit(place);
            }
        }
        self.follow_up(arrival.instance, Some(&arrival));
    }

    fn begin(&mut self, arrival: &Arrival) -> (Call, Time) {
        let request = Request { fingerprint: Some(arrival.fingerprint()), ..self.request };
        let request = self.world.describe(arrival, request);
        let (core, estimate) =
            (&mut self.instances[arrival.instance].core, self.world.estimate(arrival));
        let call = core.begin_metered(request, estimate.as_ref(), self.now);
        (call, self.caller.timeout.map_or(Time::NEVER, |timeout| self.now + timeout))
    }

    fn admit(&mut self, place: usize) {
        let open = &mut self.open[place];
        let instance = &mut self.instances[open.arrival.instance];
        match instance.core.poll(&mut open.call, self.now) {
            Step::Send { deadline, .. } => {
                match instance.core.book_departure(&mut open.call, self.now) {
                    at if at <= self.now => self.send(place, deadline),
                    at if wakes_at(at) < deadline => {
                        self.await_call(place, wakes_at(at), Stage::Departure { deadline });
                    }
                    _ => {
                        let unsent = Reply::Fault(Fault::ConnectTimeout);
                        self.await_call(place, deadline, Stage::Reply(unsent));
                    }
                }
            }
            Step::CheckHealth { deadline } => {
                let (at, reply) = self.world.check_health(self.now);
                let reply = if at <= deadline { reply } else { Reply::Fault(Fault::Timeout) };
                self.await_call(place, at.min(deadline), Stage::Health(reply));
            }
            Step::Wait { until } | Step::NeedLease { until } => {
                instance.sleepers.insert(open.call.id(), place);
                let at = wakes_at(until).min(open.hangs_up).max(self.now);
                self.sleep(place, at, Stage::Admission);
            }
            Step::Refuse(_) | Step::Done { .. } => self.end_call(place, false),
        }
    }

    fn send(&mut self, place: usize, deadline: Time) {
        let open = &mut self.open[place];
        let (at, reply) = if open.arrival.kind == Kind::Disconnected
            && (open.calls, open.call.attempts()) == (1, 1)
        {
            (self.now, Reply::Fault(Fault::Reset))
        } else {
            self.world.attempt(&open.arrival, self.now, deadline.min(open.hangs_up))
        };
        let reply = if at <= deadline { reply } else { Reply::Fault(Fault::Timeout) };
        self.await_call(place, at.min(deadline), Stage::Reply(reply));
    }

    fn report(&mut self, place: usize, reply: Reply) {
        let open = &mut self.open[place];
        let (reply, headers) = self.world.deliver(&open.arrival, reply, self.now);
        let outcome = match reply {
            Reply::Fault(fault) => Outcome::Failed(fault),
            Reply::Status(200) if headers.is_empty() => Outcome::status(200),
            Reply::Status(status) => {
                let date = || SystemTime::UNIX_EPOCH + CALENDAR + self.now.since(START);
                open.call.set_readings(read_limits(&headers, date));
                Outcome::Answered(classify(&self.calls, status, &headers, None, date))
            }
        };
        let core = &mut self.instances[open.arrival.instance].core;
        if let Step::Wait { until } = core.report(&mut open.call, outcome, self.now) {
            // A call that is backing off stands in no queue, so nothing will wake it early.
            return self.await_call(place, wakes_at(until), Stage::Admission);
        }
        let served = matches!(outcome, Outcome::Answered(got) if got.meaning == Meaning::Success);
        self.end_call(place, served);
    }

    fn end_call(&mut self, place: usize, served: bool) {
        let open = &mut self.open[place];
        self.instances[open.arrival.instance].core.finish(
            &mut open.call,
            Ending::Completed,
            self.now,
        );
        let pause = match open.arrival.kind {
            _ if served => None,
            _ if open.calls < self.caller.calls => Some(self.caller.delay),
            Kind::Looping { pause, .. } => {
                open.calls = 0;
                Some(pause)
            }
            Kind::Steady | Kind::Disconnected | Kind::Agent { .. } => None,
        };
        if let Some(pause) = pause {
            return self.sleep(place, wakes_at(self.now + pause), Stage::NextCall);
        }
        self.world.end(&open.arrival, served, self.now);
        match self.world.sequel(&open.arrival, self.now).filter(|_| served) {
            Some(sequel) => {
                (open.arrival, open.calls) = (sequel, 0);
                self.sleep(place, wakes_at(sequel.at), Stage::Sequel);
            }
            None => drop(self.open.remove(place)),
        }
    }

    /// Sleeps within a call, unless the caller hangs up first.
    fn await_call(&mut self, place: usize, at: Time, stage: Stage) {
        match self.open[place].hangs_up {
            hangs_up if hangs_up < at => self.sleep(place, hangs_up, Stage::HangUp),
            _ => self.sleep(place, at, stage),
        }
    }

    fn sleep(&mut self, place: usize, until: Time, stage: Stage) {
        let open = &mut self.open[place];
        (open.stage, open.ticket) = (stage, self.timers.set(until, Owner::Request(place as u32)));
    }
}
