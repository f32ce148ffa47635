//! Plays streams of requests through some guards, and keeps what became of each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use herdguard_core::policy::{Priority, UpstreamPolicy};
use herdguard_core::{
    Credential, Endpoint, Estimate, Event, EventKind, Idempotency, Label, Learned, Request,
    StoreParams, Time,
};
use herdguard_sim::dice::Dice;
use herdguard_sim::fleet::{Arrival, Caller, Fleet, Kind, Reply, START, Setup, World};
use http::HeaderMap;

/// An attempt, as the API sees it. Times are in seconds from the start.
#[derive(Clone, Copy)]
pub struct Asked {
    pub at: f64,
    pub account: u64,
    pub endpoint: u32,
    pub tokens: u64,
}

pub struct Answer {
    pub takes: f64,
    pub reply: Reply,
    pub headers: Vec<(&'static str, String)>,
}

pub trait Api {
    fn answer(&mut self, asked: Asked, dice: &mut Dice) -> Answer;

    /// The status of the GET of `breaker.probe`.
    fn health(&mut self, _at: f64) -> u16 {
        200
    }

    /// Whether an attempt that was sent then has since been lost in a crash.
    fn has_lost(&self, _sent: f64) -> bool {
        false
    }
}

impl<F: FnMut(Asked, &mut Dice) -> Answer> Api for F {
    fn answer(&mut self, asked: Asked, dice: &mut Dice) -> Answer {
        self(asked, dice)
    }
}

pub fn status(status: u16, takes: f64) -> Answer {
    Answer { takes, reply: Reply::Status(status), headers: Vec::new() }
}

#[derive(Clone)]
pub struct Stream {
    pub during: Range<f64>,
    pub shape: Shape,
    pub account: u64,
    /// Each request goes to one of these, at random.
    pub endpoints: Range<u32>,
    pub tokens: Range<u64>,
    pub priority: Priority,
    /// Otherwise each request goes to any.
    pub guard: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Poisson(f64),
    Even(f64),
    /// Each worker sends its next request once the last is served. They start over the first
    /// `ramp` seconds.
    Workers {
        count: u32,
        ramp: f64,
    },
}

pub fn poisson(rate: f64, during: Range<f64>) -> Stream {
    stream(Shape::Poisson(rate), during)
}

pub fn burst(count: u32, at: f64) -> Stream {
    stream(Shape::Even(1e4), at..at + (f64::from(count) - 0.5) / 1e4)
}

pub fn stream(shape: Shape, during: Range<f64>) -> Stream {
    let (endpoints, tokens, priority) = (0..1, 0..0, Priority::Normal);
    Stream { during, shape, account: 1, endpoints, tokens, priority, guard: None }
}

pub struct Play {
    pub streams: Vec<Stream>,
    pub guards: u32,
    pub caller: Caller,
    pub policy: UpstreamPolicy,
    pub is_post: bool,
}

pub struct Attempted {
    pub at: f64,
    pub took: f64,
    pub is_served: bool,
    pub stream: usize,
}

pub struct Ended {
    pub at: f64,
    pub took: f64,
    /// Until its first attempt, if it had one.
    pub waited: Option<f64>,
    pub is_served: bool,
    pub stream: usize,
}

pub struct Run<A> {
    pub api: A,
    pub attempts: Vec<Attempted>,
    pub requests: Vec<Ended>,
    pub events: Vec<(usize, Event)>,
    /// What each guard shows, at each second.
    pub shown: Vec<Vec<Vec<Learned>>>,
    streams: Vec<Stream>,
    is_post: bool,
    known: BTreeMap<u64, Known>,
    dice: Dice,
}

struct Known {
    stream: usize,
    asked: Asked,
    first_sent: Option<f64>,
    headers: HeaderMap,
}

pub fn seconds(time: Time) -> f64 {
    time.since(START).as_secs_f64()
}

fn time(seconds: f64) -> Time {
    START + Duration::from_secs_f64(seconds)
}

impl Play {
    pub fn of(streams: impl Into<Vec<Stream>>) -> Self {
        let (caller, policy) = (Caller::PATIENT, UpstreamPolicy::default());
        Self { streams: streams.into(), guards: 1, caller, policy, is_post: false }
    }

    pub fn on_guards(self, guards: u32) -> Self {
        Self { guards, ..self }
    }

    pub fn with_timeout(self, seconds: f64, calls: u8) -> Self {
        let (timeout, delay) = (Some(Duration::from_secs_f64(seconds)), Duration::from_secs(1));
        Self { caller: Caller { timeout, calls, delay }, ..self }
    }

    pub fn not_adaptive(mut self) -> Self {
        self.policy.calls.adaptive = false;
        self
    }

    /// It goes on for `tail` seconds after the last request.
    pub fn run<A: Api>(&self, api: A, seed: u64, tail: f64) -> Run<A> {
        let mut dice = Dice::new(seed);
        let (mut arrivals, mut known) = (Vec::new(), BTreeMap::new());
        for (index, stream) in self.streams.iter().enumerate() {
            for at in stream.times(&mut dice) {
                let key = known.len() as u64 + 1;
                let mut pick =
                    |range: Range<u64>| range.start + dice.below(range.end - range.start);
                let endpoint =
                    pick(stream.endpoints.start.into()..stream.endpoints.end.into()) as u32;
                let asked = Asked {
                    at,
                    account: stream.account,
                    endpoint,
                    tokens: pick(stream.tokens.clone()),
                };
                let instance = stream.guard.unwrap_or_else(|| pick(0..self.guards.into()) as usize);
                known.insert(
                    key,
                    Known { stream: index, asked, first_sent: None, headers: HeaderMap::new() },
                );
                arrivals.push(Arrival { at: time(at), instance, key, kind: Kind::Steady });
            }
        }
        arrivals.sort_by_key(|arrival| arrival.at);

        let seeds: Vec<_> = (0..self.guards).map(|_| dice.seed()).collect();
        let timeout = Duration::from_millis(200);
        let store = (self.guards > 1).then_some(StoreParams {
            shared: true,
            timeout,
            fleet_size: self.guards,
        });
        let (policy, caller, request) = (&self.policy, self.caller, Request::default());
        let world = Run {
            api,
            attempts: Vec::new(),
            requests: Vec::new(),
            events: Vec::new(),
            shown: Vec::new(),
            streams: self.streams.clone(),
            is_post: self.is_post,
            known,
            dice,
        };
        let mut fleet = Fleet::new(&Setup { policy, seeds: &seeds, store, caller, request }, world);
        let end = self.streams.iter().map(|it| it.during.end).fold(0.0, f64::max) + tail;
        let mut arrivals = arrivals.into_iter().peekable();
        for second in 0..=end as u32 {
            fleet.run_until(time(second.into()), &mut arrivals).unwrap();
            let of_guard = |index| fleet.steer(index, |core, now| core.snapshot(now).learned);
            let shown = (0..seeds.len()).map(of_guard).collect();
            fleet.world.shown.push(shown);
        }
        if std::env::var_os("TRACE").is_some() {
            fleet.world.print_timeline();
        }
        fleet.world
    }
}

impl Stream {
    fn times(&self, dice: &mut Dice) -> Vec<f64> {
        let Range { start, end } = self.during;
        let next = |at: &f64| match self.shape {
            Shape::Poisson(rate) => Some(at + dice.exponential(1.0 / rate)),
            Shape::Even(rate) => Some(at + 1.0 / rate),
            Shape::Workers { count, ramp } => Some(at + ramp / f64::from(count)),
        };
        let most =
            if let Shape::Workers { count, .. } = self.shape { count as usize } else { usize::MAX };
        std::iter::successors(Some(start), next).take_while(|&at| at < end).take(most).collect()
    }
}

impl<A: Api> World for Run<A> {
    fn attempt(&mut self, request: &Arrival, now: Time, _: Time) -> (Time, Reply) {
        let known = self.known.get_mut(&request.key).unwrap();
        known.asked.at = seconds(now);
        known.first_sent.get_or_insert(known.asked.at);
        let Answer { takes, reply, headers } = self.api.answer(known.asked, &mut self.dice);
        known.headers = headers
            .into_iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let (at, is_served) = (known.asked.at, reply == Reply::Status(200));
        self.attempts.push(Attempted { at, took: takes, is_served, stream: known.stream });
        (now + Duration::from_secs_f64(takes), reply)
    }

    fn check_health(&mut self, now: Time) -> (Time, Reply) {
        (now + Duration::from_millis(20), Reply::Status(self.api.health(seconds(now))))
    }

    fn deliver(&mut self, request: &Arrival, reply: Reply, _: Time) -> (Reply, HeaderMap) {
        let known = self.known.get_mut(&request.key).unwrap();
        let is_lost = reply == Reply::Status(200) && self.api.has_lost(known.asked.at);
        let reply = if is_lost { Reply::Fault(herdguard_core::Fault::Reset) } else { reply };
        (reply, std::mem::take(&mut known.headers))
    }

    fn describe(&self, request: &Arrival, usual: Request) -> Request {
        let Known { stream, asked, .. } = self.known[&request.key];
        let mut described = Request {
            credential: Credential(asked.account),
            endpoint: Endpoint(asked.endpoint),
            is_long_running: self.is_post,
            idempotency: if self.is_post { Idempotency::Unsafe } else { Idempotency::Idempotent },
            ..usual
        };
        described.labels.priority = self.streams[stream].priority;
        described.labels.caller = Label::of(self.streams[stream].priority.name());
        described
    }

    fn estimate(&self, request: &Arrival) -> Option<Estimate> {
        let tokens = self.known[&request.key].asked.tokens;
        (tokens > 0).then_some(Estimate { tokens, ..Estimate::default() })
    }

    fn sequel(&self, served: &Arrival, now: Time) -> Option<Arrival> {
        let stream = &self.streams[self.known[&served.key].stream];
        let step = if let Kind::Agent { step, .. } = served.kind { step + 1 } else { 1 };
        let goes_on =
            matches!(stream.shape, Shape::Workers { .. }) && seconds(now) < stream.during.end;
        goes_on.then_some(Arrival { at: now, kind: Kind::Agent { group: 0, step }, ..*served })
    }

    fn observe(&mut self, instance: usize, event: Event, _: Option<&Arrival>) {
        use EventKind::{BreakerClosed, BreakerOpened, LimitLearned, LimitLifted};
        if matches!(
            event.kind,
            LimitLearned { .. } | LimitLifted { .. } | BreakerOpened { .. } | BreakerClosed { .. }
        ) {
            self.events.push((instance, event));
        }
    }

    fn begin(&mut self, _: &Arrival) {}

    fn end(&mut self, request: &Arrival, is_served: bool, now: Time) {
        let known = self.known.get_mut(&request.key).unwrap();
        let at = seconds(request.at);
        let waited = known.first_sent.take().map(|sent| sent - at);
        self.requests.push(Ended {
            at,
            took: seconds(now) - at,
            waited,
            is_served,
            stream: known.stream,
        });
    }
}
