//! What a test is written in: times, policies, callers and the API's replies.

use std::ops::Range;
use std::time::Duration;

use herdguard_core::policy::*;
use herdguard_core::*;

use super::Attempt;

pub const LATENCY: Duration = ms(100);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Points in time are written in milliseconds.
pub fn at(millis: u64) -> Time {
    Time::ZERO + ms(millis)
}

pub fn policy(change: impl FnOnce(&mut CallPolicy)) -> UpstreamPolicy {
    let mut policy = UpstreamPolicy::default();
    change(&mut policy.calls);
    policy
}

pub fn limited(change: impl FnOnce(&mut Limits)) -> UpstreamPolicy {
    let mut policy = UpstreamPolicy::default();
    change(&mut policy.limits);
    policy
}

/// Metered, under a daily spend limit of so many billionths.
pub fn capped(limit: u64) -> UpstreamPolicy {
    let mut policy =
        limited(|limits| limits.spend = vec![Quota::of_money(limit, Currency::USD, Per::Day)]);
    policy.calls.metering =
        Metering { meter: Meter::Tokens(None), is_under_spend: true, ..Metering::default() };
    policy
}

pub fn per_second(count: u64, burst: u64) -> RateLimit {
    RateLimit { limit: Frequency { count, per: secs(1) }, burst }
}

pub fn route(path: &str, calls: CallPolicy, limits: Limits) -> RoutePolicy {
    let (name, path) = (path.to_owned(), PathPattern::new(path));
    RoutePolicy {
        id: RouteId::of(&name),
        name,
        path,
        methods: Vec::new(),
        cost: 1,
        calls: calls.into(),
        limits,
    }
}

/// A uniform draw from 0 to 1.
pub fn draw(dice: &mut Jitter) -> f64 {
    dice.up_to(secs(1)).as_secs_f64()
}

/// The most of these times that fall within any one span.
pub fn peak(times: impl IntoIterator<Item = Time>, span: Duration) -> usize {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    let from = |(n, &start): (usize, &Time)| times.partition_point(|&t| t < start + span) - n;
    times.iter().enumerate().map(from).max().unwrap_or(0)
}

/// Whether every span T holds at most `limit × T + burst` of these times.
pub fn within_rate(times: impl IntoIterator<Item = Time>, rate: RateLimit) -> bool {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    // How far the count is ahead of an even pace may not grow by more than the burst.
    let (per, count) = (rate.limit.per.as_nanos() as i128, i128::from(rate.limit.count));
    let mut least = i128::MAX;
    times.iter().zip(0i128..).all(|(time, n)| {
        let lead = n * per - i128::from(time.as_nanos()) * count;
        least = least.min(lead);
        lead - least + per <= i128::from(rate.burst) * per
    })
}

/// What the API does with one attempt.
#[derive(Debug, Clone, Copy)]
pub struct Reply {
    pub outcome: Outcome,
    pub latency: Duration,
}

impl Reply {
    pub fn after(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }
}

pub fn answer(answer: Answer) -> Reply {
    Reply { outcome: Outcome::Answered(answer), latency: LATENCY }
}

pub fn status(code: u16) -> Reply {
    answer(Answer::plain(code))
}

pub fn fault(fault: Fault) -> Reply {
    Reply { outcome: Outcome::Failed(fault), latency: LATENCY }
}

pub fn hang() -> Reply {
    status(200).after(Duration::MAX)
}

/// The first attempts to arrive get these replies, and all later ones get the last.
pub fn script(replies: &[Reply]) -> impl Api + use<> {
    let (replies, mut seen) = (replies.to_vec(), 0);
    move |_: &Attempt, _: &mut Jitter| {
        seen += 1;
        replies[seen.min(replies.len()) - 1]
    }
}

/// 503 during these milliseconds, and 200 otherwise.
pub fn outage(span: Range<u64>) -> impl Api {
    move |attempt: &Attempt, _: &mut Jitter| {
        status(if (at(span.start)..at(span.end)).contains(&attempt.at) { 503 } else { 200 })
    }
}

/// As `outage`, on the lanes that `is_down` picks.
pub fn outage_on(span: Range<u64>, is_down: fn(Lane) -> bool) -> impl Api {
    move |attempt: &Attempt, _: &mut Jitter| {
        let is_now = (at(span.start)..at(span.end)).contains(&attempt.at);
        status(if is_now && is_down(attempt.lane) { 503 } else { 200 })
    }
}

/// A number below `count` that depends on `url` and `salt`, and shows no pattern.
pub fn pick(url: u64, salt: u64, count: u64) -> u64 {
    (draw(&mut Jitter::new(url * 31 + salt)) * count as f64) as u64 % count
}

pub trait Api: FnMut(&Attempt, &mut Jitter) -> Reply + 'static {}
impl<F: FnMut(&Attempt, &mut Jitter) -> Reply + 'static> Api for F {}

#[derive(Debug, Clone, Default)]
pub struct Caller {
    pub request: Request,
    pub gives_up: Option<Duration>,
    /// Calls again after a pause in this range, whatever the result, until this time.
    pub loops: Option<(Range<Duration>, Time)>,
    pub unreplayable: bool,
    /// How long each attempt's connection takes to be ready.
    pub handshake: Duration,
    /// How long the response's body takes, and how it ends if not well.
    pub body: Duration,
    pub ending: Option<Ending>,
    /// What a meter reads from its request, and from a success.
    pub estimate: Option<Estimate>,
    pub bill: Option<Bill>,
}

pub fn get(url: u64) -> Caller {
    let request = Request { fingerprint: Some(Fingerprint(url)), ..Request::default() };
    Caller { request, ..Caller::default() }
}

pub fn post(url: u64) -> Caller {
    get(url).with(|request| request.idempotency = Idempotency::Unsafe)
}

impl Caller {
    pub fn with(mut self, change: impl FnOnce(&mut Request)) -> Self {
        change(&mut self.request);
        self
    }

    pub fn on_lane(self, account: u64, endpoint: u64, model: u64) -> Self {
        self.with(|request| {
            request.credential = Credential(account);
            request.endpoint = Endpoint(endpoint as u32);
            request.model = Model(model as u32);
        })
    }

    pub fn on_route(self, name: &str) -> Self {
        self.with(|request| request.route = RouteId::of(name))
    }

    /// From a caller that `callers` lists.
    pub fn by(self, caller: &str, priority: Priority) -> Self {
        self.with(|request| {
            let (caller, is_listed) = (Label::of(caller), true);
            request.labels = Labels { caller, priority, is_listed, ..request.labels };
        })
    }

    pub fn labelled(self, kind: LabelKind, number: u64) -> Self {
        let label = Label::of(&number.to_string());
        self.with(|request| match kind {
            LabelKind::Job => request.labels.job = label,
            LabelKind::Tenant => request.labels.tenant = label,
            LabelKind::Credential => request.credential = Credential(number + 2),
            LabelKind::Host => request.labels.host = label,
            LabelKind::Caller => request.labels.caller = label,
        })
    }

    pub fn giving_up(self, after: Duration) -> Self {
        Self { gives_up: Some(after), ..self }
    }

    pub fn looping(self, pause: Range<Duration>, until: Time) -> Self {
        Self { loops: Some((pause, until)), ..self }
    }
}
