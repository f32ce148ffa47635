//! A discrete-event driver. Like a real one, it polls a call only when its timer fires or the
//! upstream wakes it, so a lost wake-up shows as a late call and a busy loop as a panic.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use herdguard_core::policy::*;
pub use herdguard_core::*;

pub use self::cast::*;

// By path, so that other test binaries can include this file alone.
#[path = "cast.rs"]
mod cast;

/// More polls of one call at one instant can only be calls that wake each other for ever.
const BUSY: u32 = 1000;

#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    /// Its call's place in `World::calls`.
    pub call: usize,
    pub number: u8,
    pub url: u64,
    pub lane: Lane,
    pub route: RouteId,
    pub at: Time,
    /// When it was written, after its handshake.
    pub departs: Time,
    pub deadline: Time,
    pub outcome: Option<Outcome>,
    /// When it gave its concurrency slot back.
    pub released: Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    Done { last: Outcome, final_failure: bool },
    Refused(Refusal),
    HungUp,
}

#[derive(Debug)]
pub struct Record {
    pub caller: Caller,
    pub began: Time,
    pub ended: Time,
    pub end: Option<End>,
    pub attempts: u8,
    call: Option<Call>,
    attempt: Option<usize>,
    last: Option<Outcome>,
    /// The time of the one timer that counts. A call has none unless it is waiting.
    timer: Option<Time>,
    polls: (Time, u32),
}

impl Record {
    pub fn url(&self) -> u64 {
        self.caller.request.fingerprint.map_or(0, |url| url.0)
    }

    pub fn served(&self) -> bool {
        matches!(self.end, Some(End::Done { last: Outcome::Answered(answer), .. })
            if answer.meaning == Meaning::Success)
    }

    pub fn refused(&self) -> Option<&'static str> {
        match self.end {
            Some(End::Refused(refusal)) => Some(refusal.reason.code()),
            _ => None,
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self.end, Some(End::Done { final_failure: true, .. }))
    }

    pub fn took(&self) -> Duration {
        self.ended.since(self.began)
    }
}

/// Whether `poll` did what `decide` said that it would.
fn enforces(step: Step, decision: Option<Decision>) -> bool {
    match (decision, step) {
        (Some(Decision::Refuse { reason, .. }), Step::Refuse(refusal)) => refusal.reason == reason,
        (Some(Decision::Send), Step::Send { .. })
        | (Some(Decision::CheckHealth), Step::CheckHealth { .. })
        | (Some(Decision::Wait { .. }), Step::Wait { .. })
        | (Some(Decision::NeedLease { .. }), Step::NeedLease { .. })
        | (Some(Decision::GiveUp(_)), Step::Done { .. })
        | (None, _) => true,
        _ => false,
    }
}

enum Happening {
    Arrive(usize),
    Timer(usize),
    Wake(usize),
    Reply(usize, Outcome),
    BodyEnds(usize),
    HangUp(usize),
    Stall(Duration),
    Shadow(CallId),
}

pub struct World {
    pub guard: Upstream,
    pub now: Time,
    pub calls: Vec<Record>,
    pub sends: Vec<Attempt>,
    pub events: Vec<Event>,
    /// How late every timer fires.
    pub lateness: Duration,
    /// When the guard started, and what its own clock showed then. `None` while it is dead.
    started: Option<(Time, Time)>,
    api: Box<dyn Api>,
    dice: Jitter,
    agenda: BTreeMap<(Time, u64), Happening>,
    planned: u64,
    open_calls: BTreeMap<CallId, usize>,
    /// Those of observed calls, each with the time of its timer.
    shadows: BTreeMap<CallId, Time>,
}

impl World {
    pub fn new(
        policy: &UpstreamPolicy,
        api: impl FnMut(&Attempt, &mut Jitter) -> Reply + 'static,
    ) -> Self {
        Self::seeded(policy, 1, api)
    }

    pub fn seeded(
        policy: &UpstreamPolicy,
        seed: u64,
        api: impl FnMut(&Attempt, &mut Jitter) -> Reply + 'static,
    ) -> Self {
        Self {
            guard: Upstream::new(policy, seed),
            now: Time::ZERO,
            calls: Vec::new(),
            sends: Vec::new(),
            events: Vec::new(),
            lateness: Duration::ZERO,
            started: Some((Time::ZERO, Time::ZERO)),
            api: Box::new(api),
            dice: Jitter::new(!seed),
            agenda: BTreeMap::new(),
            planned: 0,
            open_calls: BTreeMap::new(),
            shadows: BTreeMap::new(),
        }
    }

    pub fn set_api(&mut self, api: impl FnMut(&Attempt, &mut Jitter) -> Reply + 'static) {
        self.api = Box::new(api);
    }

    /// Plans a call, and returns its place in `calls`.
    pub fn call(&mut self, when: Time, caller: Caller) -> usize {
        self.calls.push(Record {
            caller,
            began: when,
            ended: Time::NEVER,
            end: None,
            attempts: 0,
            call: None,
            attempt: None,
            last: None,
            timer: None,
            polls: (when, 0),
        });
        self.plan(when, Happening::Arrive(self.calls.len() - 1));
        self.calls.len() - 1
    }

    /// Plans calls `gap` apart. `caller` is given a URL that no other call has.
    pub fn stream(
        &mut self,
        from: Time,
        count: u32,
        gap: Duration,
        caller: impl Fn(u64) -> Caller,
    ) -> Range<usize> {
        let first = self.calls.len();
        for n in 0..count {
            self.call(from + gap * n, caller(self.fresh_url()));
        }
        first..self.calls.len()
    }

    /// As `stream`, with random arrivals at this mean rate a second.
    pub fn poisson(&mut self, rate: f64, until: Time, caller: impl Fn(u64) -> Caller) {
        let mut when = self.now;
        loop {
            when += Duration::from_secs_f64(-(1.0 - draw(&mut self.dice)).ln() / rate);
            if when >= until {
                return;
            }
            self.call(when, caller(self.fresh_url()));
        }
    }

    /// Lower numbers are left for tests to name.
    fn fresh_url(&self) -> u64 {
        1000 + self.calls.len() as u64
    }

    pub fn poll_early(&mut self, when: Time, call: usize) {
        self.plan(when, Happening::Wake(call));
    }

    /// Steps the clock, as a frozen process sees it: all that fell due happens at the end.
    pub fn stall(&mut self, when: Time, span: Duration) {
        self.plan(when, Happening::Stall(span));
    }

    /// Runs until nothing is left to happen, when the guard must be holding nothing.
    pub fn run(&mut self) {
        self.run_until(Time::NEVER);
        assert!(self.open_calls.is_empty(), "calls never ended: {:?}", self.open_calls);
        assert!(self.shadows.is_empty(), "shadows never ended: {:?}", self.shadows);
        assert_eq!(self.guard.load(), Load::default());
    }

    pub fn run_until(&mut self, end: Time) {
        while self.next_at() < end {
            self.step();
        }
    }

    pub fn next_at(&self) -> Time {
        self.agenda.first_key_value().map_or(Time::NEVER, |(key, _)| key.0)
    }

    pub fn step(&mut self) {
        let ((when, _), happening) = self.agenda.pop_first().unwrap();
        self.handle(when, happening);
        self.follow_up();
    }

    /// Takes the events and wake-ups of the guard's last transition.
    pub fn follow_up(&mut self) {
        let at = self.now;
        self.events.extend(self.guard.take_events().map(|event| Event { at, ..event }));
        for id in self.guard.take_wakeups().collect::<Vec<_>>() {
            if let Some(timer) = self.shadows.get_mut(&id) {
                *timer = self.now;
                self.plan(self.now, Happening::Shadow(id));
                continue;
            }
            let call = *self.open_calls.get(&id).expect("a finished call was woken");
            self.plan(self.now, Happening::Wake(call));
        }
    }

    pub fn wake_all(&mut self) {
        for call in self.open_calls.values().copied().collect::<Vec<_>>() {
            self.plan(self.now, Happening::Wake(call));
        }
    }

    /// Its calls are lost, as are those that arrive before the next `start`.
    pub fn crash(&mut self) {
        self.started = None;
        self.shadows.clear();
        for n in std::mem::take(&mut self.open_calls).into_values() {
            self.release(n);
            self.end(n, End::HungUp);
            self.calls[n].call = None;
        }
    }

    pub fn start(&mut self, guard: Upstream, clock: Time) {
        (self.guard, self.started) = (guard, Some((self.now, clock)));
    }

    /// What the guard's own clock shows.
    pub fn clock(&self) -> Time {
        let (started, clock) = self.started.unwrap();
        clock + self.now.since(started)
    }

    /// When the guard's own clock shows this.
    pub fn when(&self, shown: Time) -> Time {
        let (started, clock) = self.started.unwrap();
        if shown == Time::NEVER { shown } else { started + shown.since(clock) }
    }

    pub fn breaker(&self) -> BreakerState {
        self.guard.breaker_state(RouteId::NONE).unwrap()
    }

    pub fn times(&self, wanted: impl Fn(EventKind) -> bool) -> Vec<Time> {
        self.events.iter().filter(|event| wanted(event.kind)).map(|event| event.at).collect()
    }

    pub fn openings(&self) -> Vec<Time> {
        self.times(|kind| matches!(kind, EventKind::BreakerOpened { .. }))
    }

    pub fn closings(&self) -> Vec<Time> {
        self.times(|kind| matches!(kind, EventKind::BreakerClosed { .. }))
    }

    pub fn probes(&self) -> Vec<Time> {
        self.times(|kind| matches!(kind, EventKind::Sent { probe: true, .. }))
    }

    pub fn send_times(&self) -> Vec<Time> {
        self.sends.iter().map(|send| send.at).collect()
    }

    pub fn sent_in(&self, millis: Range<u64>) -> usize {
        let span = at(millis.start)..at(millis.end);
        self.sends.iter().filter(|send| span.contains(&send.at)).count()
    }

    pub fn served(&self, calls: Range<usize>) -> usize {
        self.calls[calls].iter().filter(|call| call.served()).count()
    }

    pub fn failed(&self) -> usize {
        self.calls.len() - self.served(0..self.calls.len())
    }

    fn plan(&mut self, when: Time, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((when, self.planned), happening);
    }

    fn handle(&mut self, when: Time, happening: Happening) {
        // A timer that was replaced, or whose call has ended, must not move the clock.
        let live = match happening {
            Happening::Timer(n) => self.calls[n].timer == Some(when),
            Happening::Wake(n) => self.calls[n].timer.is_some(),
            Happening::Reply(n, _) | Happening::HangUp(n) => self.calls[n].end.is_none(),
            Happening::BodyEnds(n) => self.calls[n].call.is_some(),
            Happening::Shadow(id) => self.shadows.get(&id) == Some(&when),
            Happening::Arrive(_) | Happening::Stall(_) => true,
        };
        if !live {
            return;
        }
        self.now = self.now.max(when);
        match happening {
            Happening::Arrive(n) if self.started.is_none() => self.end(n, End::HungUp),
            Happening::Arrive(n) => self.arrive(n),
            Happening::Timer(n) | Happening::Wake(n) => self.poll(n),
            Happening::Reply(n, outcome) => self.report(n, outcome),
            Happening::BodyEnds(n) => {
                self.finish(n, self.calls[n].caller.ending.unwrap_or(Ending::Completed));
            }
            Happening::HangUp(n) => {
                self.end(n, End::HungUp);
                self.finish(n, Ending::Left);
            }
            Happening::Stall(span) => self.now += span,
            Happening::Shadow(id) => {
                match self.guard.poll_shadow(id, self.clock()).map(|it| self.when(it)) {
                    Some(until) => {
                        self.shadows.insert(id, until);
                        if until < Time::NEVER {
                            self.plan(until, Happening::Shadow(id));
                        }
                    }
                    None => drop(self.shadows.remove(&id)),
                }
            }
        }
    }

    fn arrive(&mut self, n: usize) {
        let (clock, record) = (self.clock(), &mut self.calls[n]);
        let mut call =
            self.guard.begin_metered(record.caller.request, record.caller.estimate.as_ref(), clock);
        if record.caller.unreplayable {
            call.forbid_replay();
        }
        self.open_calls.insert(call.id(), n);
        self.shadows.extend(call.shadow().map(|id| (id, Time::NEVER)));
        (record.began, record.call) = (self.now, Some(call));
        if let Some(timeout) = record.caller.gives_up {
            self.plan(self.now + timeout, Happening::HangUp(n));
        }
        self.poll(n);
    }

    fn poll(&mut self, n: usize) {
        let (clock, record) = (self.clock(), &mut self.calls[n]);
        record.polls = (self.now, if record.polls.0 == self.now { record.polls.1 + 1 } else { 1 });
        assert!(record.polls.1 < BUSY, "call {n} is in a busy loop at {:?}", self.now);
        let call = record.call.as_mut().unwrap();
        let decision = self.guard.decide(call, clock);
        let step = self.guard.poll(call, clock);
        assert!(enforces(step, decision), "{decision:?} was enforced as {step:?}");
        self.obey(n, step);
    }

    fn report(&mut self, n: usize, outcome: Outcome) {
        let (clock, record) = (self.clock(), &mut self.calls[n]);
        self.sends[record.attempt.unwrap()].outcome = Some(outcome);
        let had_answer = matches!(record.last, Some(Outcome::Answered(_)));
        if matches!(outcome, Outcome::Answered(_)) || !had_answer {
            record.last = Some(outcome);
        }
        if let Some(bill) = record.caller.bill.filter(|_| outcome == Outcome::status(200)) {
            record.call.as_mut().unwrap().set_bill(bill);
        }
        let step = self.guard.report(record.call.as_mut().unwrap(), outcome, clock);
        assert!(matches!(step, Step::Wait { .. } | Step::Done { .. }), "{step:?} from report");
        if let Step::Wait { .. } = step {
            self.release(n);
        }
        self.obey(n, step);
    }

    fn obey(&mut self, n: usize, step: Step) {
        match step {
            Step::Send { attempt, deadline } => self.send(n, attempt, self.when(deadline)),
            Step::CheckHealth { .. } => {
                panic!("`breaker.probe` is played by the simulator's tests")
            }
            Step::Wait { until } | Step::NeedLease { until } => {
                let until = self.when(until);
                assert!(self.now < until && until < Time::NEVER, "{step:?} at {:?}", self.now);
                let fires = until + self.lateness;
                if self.calls[n].timer.replace(fires) != Some(fires) {
                    self.plan(fires, Happening::Timer(n));
                }
            }
            Step::Refuse(refusal) => {
                assert_eq!(self.calls[n].attempts, 0, "a call was refused after it was sent");
                self.end(n, End::Refused(refusal));
                self.finish(n, Ending::Left);
            }
            Step::Done { final_failure } => {
                let last = self.calls[n].last.expect("a call was done with nothing to return");
                self.end(n, End::Done { last, final_failure });
                self.plan(self.now + self.calls[n].caller.body, Happening::BodyEnds(n));
            }
        }
    }

    fn send(&mut self, n: usize, number: u8, deadline: Time) {
        let (clock, record) = (self.clock(), &mut self.calls[n]);
        record.attempts += 1;
        assert_eq!(number, record.attempts);
        (record.timer, record.attempt) = (None, Some(self.sends.len()));
        let connected = clock + record.caller.handshake;
        let departs = self.guard.book_departure(record.call.as_mut().unwrap(), connected);
        let attempt = Attempt {
            call: n,
            number,
            url: record.url(),
            lane: record.caller.request.lane(),
            route: record.caller.request.route,
            at: self.now,
            departs: self.now + departs.since(clock),
            deadline,
            outcome: None,
            released: Time::NEVER,
        };
        let reply = (self.api)(&attempt, &mut self.dice);
        match attempt.departs + reply.latency {
            due if due <= deadline => self.plan(due, Happening::Reply(n, reply.outcome)),
            _ => self.plan(deadline, Happening::Reply(n, Outcome::Failed(Fault::Timeout))),
        }
        self.sends.push(attempt);
    }

    fn release(&mut self, n: usize) {
        if let Some(attempt) = self.calls[n].attempt.take() {
            self.sends[attempt].released = self.now;
        }
    }

    fn end(&mut self, n: usize, end: End) {
        let record = &mut self.calls[n];
        (record.end, record.ended, record.timer) = (Some(end), self.now, None);
    }

    fn finish(&mut self, n: usize, ending: Ending) {
        self.release(n);
        let mut call = self.calls[n].call.take().unwrap();
        self.guard.finish(&mut call, ending, self.clock());
        self.open_calls.remove(&call.id());
        if let Some((pause, until)) = self.calls[n].caller.loops.clone() {
            let next = self.now + self.dice.between(pause.start, pause.end);
            if next < until {
                self.call(next, self.calls[n].caller.clone());
            }
        }
    }
}
