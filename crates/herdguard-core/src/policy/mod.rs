//! Checked settings. The defaults here are the product's defaults.

mod backoff;
mod each;
mod id;
mod metering;
mod money;
mod presets;
mod profile;
mod quota;
mod route;
mod rules;
mod shared;
mod timeouts;

use std::sync::Arc;
use std::time::Duration;

use http::Method;

pub use self::backoff::Backoff;
pub use self::each::{Each, LabelKind, MAX_LIVE_LABELS, OnUnlabelled, Priority};
pub use self::id::{LimitId, RouteId, Scope, Unit};
pub use self::metering::{Dialect, Meter, Metering, OnUnpriced};
pub use self::money::{Currency, Money};
pub use self::presets::Preset;
pub use self::profile::Profile;
pub use self::quota::{MAX_SPEND, MAX_UNITS, OnLimit, Overage, Per, Period, Quota};
pub use self::route::{PathPattern, base_length};
pub use self::rules::{Comparison, Condition, Meaning, Part, Rule};
pub use self::shared::Shared;
pub use self::timeouts::{LONG_TIMEOUT, Timeouts};
use crate::time::{nanos, times};

/// The most attempts that any call can make, whatever the settings say.
pub const MAX_ATTEMPTS: u8 = 10;

/// The longest that a provider's hint pauses callers before one call tests it.
pub const MAX_PAUSE: Duration = Duration::from_secs(15 * 60);

/// The span over which the retry budget compares retries with first attempts.
pub const BUDGET_WINDOW: Duration = Duration::from_secs(10);

/// The most calls that wait at any one check. Later ones are refused at once.
pub const MAX_WAITING: usize = 10_000;

/// Everything that governs one upstream.
#[derive(Debug, Clone, PartialEq)]
pub struct UpstreamPolicy {
    /// For calls that match no route.
    pub calls: Shared<CallPolicy>,
    /// Over all calls, whatever their route.
    pub limits: Limits,
    /// At most one for each [`LabelKind`].
    pub each: Vec<Each>,
    /// It stands for many hosts, and one that is failing says nothing of the others.
    pub has_many_hosts: bool,
    /// The first match wins.
    pub routes: Vec<RoutePolicy>,
    /// Of its prices, and of every `spend` limit that covers it.
    pub currency: Currency,
}

impl UpstreamPolicy {
    /// For limits on the spend of several upstreams together. Each attempt on one of those is first
    /// admitted as a call on this policy, which has no other check.
    pub fn for_total(spend: Vec<Quota>, each: Vec<Each>) -> Self {
        let retry = RetryPolicy { attempts: 1, ..RetryPolicy::default() };
        let calls = CallPolicy {
            retry,
            breaker: None,
            loops: None,
            adaptive: false,
            ..CallPolicy::default()
        };
        let mut all = spend.iter().chain(each.iter().flat_map(|each| &each.limits.spend));
        Self {
            calls: calls.into(),
            currency: all.find_map(|limit| limit.currency).unwrap_or(Currency::USD),
            limits: Limits { spend, ..Limits::default() },
            each,
            has_many_hosts: false,
            routes: Vec::new(),
        }
    }

    pub fn observes_any(&self) -> bool {
        self.route_ids().any(|id| self.calls_on(id).observes())
    }

    /// Gives every route this mode.
    pub fn set_mode(&mut self, mode: Mode) {
        self.calls.mode = mode;
        self.routes.iter_mut().for_each(|route| route.calls.mode = mode);
    }

    /// Whether `is_set` holds for the upstream's own limits, for any route's or for any in `each`.
    pub fn has_limit(&self, is_set: impl Fn(&Limits) -> bool) -> bool {
        let each = self.each.iter().map(|each| &each.limits);
        self.routes.iter().map(|route| &route.limits).chain(each).chain([&self.limits]).any(is_set)
    }
}

impl Default for UpstreamPolicy {
    fn default() -> Self {
        Self {
            calls: Shared::default(),
            limits: Limits { max_unanswered: Some(1024), ..Limits::default() },
            each: Vec::new(),
            has_many_hosts: false,
            routes: Vec::new(),
            currency: Currency::USD,
        }
    }
}

/// A call site, with a retry budget and a breaker of its own.
#[derive(Debug, Clone, PartialEq)]
pub struct RoutePolicy {
    /// Always [`RouteId::of`] its name, kept here so that no call has to hash it.
    pub id: RouteId,
    pub name: String,
    pub path: PathPattern,
    /// Empty means every method.
    pub methods: Vec<Method>,
    /// The quota units that one attempt spends.
    pub cost: u64,
    pub calls: Shared<CallPolicy>,
    /// These apply as well as the upstream's.
    pub limits: Limits,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    /// Attempts in progress, until their responses have been passed on. A fleet shares it.
    pub concurrency: Option<u32>,
    /// Attempts that are sent and await their response's head, on this instance. It applies only
    /// where there is no `concurrency`.
    pub max_unanswered: Option<u32>,
    pub rates: Vec<RateLimit>,
    /// At most one for each [`Per`].
    pub quotas: Vec<Quota>,
    /// Quotas of money, likewise.
    pub spend: Vec<Quota>,
    /// Rates of a model's input and output tokens together.
    pub tokens: Vec<RateLimit>,
}

impl Limits {
    /// The limits that are counted over a calendar period, and so need a store.
    pub fn counted(&self) -> impl Iterator<Item = &Quota> + Clone {
        self.quotas.iter().chain(&self.spend)
    }
}

/// The settings that a route can override.
#[derive(Debug, Clone, PartialEq)]
pub struct CallPolicy {
    pub mode: Mode,
    /// The profile that gave the other fields their defaults.
    pub profile: Profile,
    /// The profile's paths, each with the provider's name for its rate limit.
    pub buckets: Vec<(PathPattern, &'static str)>,
    pub timeout: Timeouts,
    pub retry: RetryPolicy,
    pub breaker: Option<BreakerPolicy>,
    pub loops: Option<LoopPolicy>,
    /// Whether limits are learned from the API's distress and from its headers.
    pub adaptive: bool,
    /// The longest that an attempt queues for rate, concurrency or a provider's pause.
    pub wait: Duration,
    /// The user's rules and then the presets'. The first match wins.
    pub classify: Arc<[Rule]>,
    /// The JSON, form or query fields whose values are a call's model. Only a profile changes them.
    pub lane_fields: Vec<String>,
    pub metering: Metering,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    /// Every call is sent once, as it came, and the policies only say what they would have done.
    Observe,
}

impl CallPolicy {
    pub fn observes(&self) -> bool {
        self.mode == Mode::Observe
    }

    /// Those that real calls have.
    pub fn timeouts(&self) -> &Timeouts {
        if self.observes() { &Timeouts::LIFTED } else { &self.timeout }
    }
}

impl Default for CallPolicy {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            profile: Profile::NONE,
            buckets: Vec::new(),
            timeout: Timeouts::default(),
            retry: RetryPolicy::default(),
            breaker: Some(BreakerPolicy::default()),
            loops: Some(LoopPolicy::default()),
            adaptive: true,
            wait: Duration::from_secs(1),
            classify: Preset::default_rules(),
            lane_fields: vec!["model".to_owned()],
            metering: Metering::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct RetryPolicy {
    /// The first call included.
    pub attempts: u8,
    pub backoff: Backoff,
    pub base: Duration,
    pub cap: Duration,
    pub when: Vec<RetryOn>,
    /// For gRPC, these statuses take the place of the HTTP ones in `when`.
    pub grpc_codes: Vec<u8>,
    pub non_idempotent: NonIdempotent,
    /// Statuses that the API gives before it acts or charges, so that even a POST can be sent again.
    /// 429 also covers whatever a rule classifies as a rate limit.
    pub unprocessed: Vec<u16>,
    /// Retries allowed, as a share of the first attempts in the last [`BUDGET_WINDOW`].
    pub budget: Percent,
    /// Retries allowed in that span however few the first attempts were.
    pub budget_floor: u32,
    pub on_empty_budget: OnEmptyBudget,
    /// The largest request body, in bytes, that is kept so that it can be sent again.
    pub replay_buffer: u64,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        use RetryOn::{Connect, Reset, ServerError, Status, Timeout};
        Self {
            attempts: 3,
            backoff: Backoff::FullJitter,
            base: Duration::from_millis(500),
            cap: Duration::from_secs(8),
            when: vec![Connect, Reset, Timeout, Status(408), Status(429), ServerError],
            grpc_codes: vec![14],
            non_idempotent: NonIdempotent::Unsent,
            unprocessed: Vec::new(),
            budget: Percent::whole(10),
            budget_floor: 10,
            on_empty_budget: OnEmptyBudget::StopRetrying,
            replay_buffer: 1 << 20,
        }
    }
}

/// One entry of `retry.when`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryOn {
    /// No connection could be made, in time or at all.
    Connect,
    Reset,
    Timeout,
    /// `Status(429)` also covers whatever a rule classifies as a rate limit.
    Status(u16),
    /// Every 5xx but 501 and 505, which say that the request can never work.
    ServerError,
}

/// When a POST or PATCH may be sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NonIdempotent {
    /// Only if no byte of it left.
    Unsent,
    /// Also if it has an `Idempotency-Key`.
    Keyed,
    Always,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnEmptyBudget {
    StopRetrying,
    OpenBreaker,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BreakerPolicy {
    pub failure_rate: Percent,
    pub window: u32,
    pub probe_after: Duration,
    pub probe_max: Duration,
    /// How long a call waits for an outage to end. Zero refuses it at once.
    pub wait: Duration,
    /// A path to GET before a caller's request is spent as a probe.
    pub probe: Option<String>,
}

impl Default for BreakerPolicy {
    fn default() -> Self {
        Self {
            failure_rate: Percent::whole(50),
            window: 20,
            probe_after: Duration::from_secs(1),
            probe_max: Duration::from_secs(15),
            wait: Duration::ZERO,
            probe: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoopPolicy {
    pub after: u32,
    pub hold_max: Duration,
    pub ignore_params: Vec<String>,
    /// Fields of a body. A dot leads into a nested JSON object.
    pub ignore_fields: Vec<String>,
    /// The most that one request may be sent without failing.
    pub max_repeats: Option<Frequency>,
    /// An agent is refused once it has repeated a cycle of tool calls and results this often.
    pub agent_repeats: Option<u32>,
    /// A cycle of these tools alone is neither reported nor refused.
    pub ignore_tools: Vec<String>,
}

impl Default for LoopPolicy {
    fn default() -> Self {
        Self {
            after: 5,
            hold_max: Duration::from_secs(30),
            ignore_params: ["_", "ts", "timestamp", "nonce"].map(String::from).into(),
            ignore_fields: ["idempotency_key", "idempotencyKey", "params._meta.progressToken"]
                .map(String::from)
                .into(),
            max_repeats: None,
            agent_repeats: None,
            ignore_tools: Vec::new(),
        }
    }
}

/// So many in so long, such as `60/s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frequency {
    pub count: u64,
    pub per: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RateLimit {
    pub limit: Frequency,
    pub burst: u64,
}

impl RateLimit {
    /// A limit with the default burst: a tenth of its count, and at least 1.
    pub fn new(limit: Frequency) -> Self {
        Self { limit, burst: (limit.count / 10).max(1) }
    }

    /// The time between attempts at the limit, rounded up so that the limit is never passed.
    pub fn interval(&self) -> Duration {
        Duration::from_nanos(nanos(self.limit.per).div_ceil(self.limit.count.max(1)).max(1))
    }

    /// How far ahead of an even pace the burst lets attempts run.
    pub fn tolerance(&self) -> Duration {
        times(self.interval(), self.burst.saturating_sub(1))
    }
}

/// A share in millionths, so that `60%` and `0.5%` are exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(u32);

impl Percent {
    const MILLION: u128 = 1_000_000;

    pub const fn whole(percent: u16) -> Self {
        Self(percent as u32 * 10_000)
    }

    pub const fn from_millionths(millionths: u32) -> Self {
        Self(millionths)
    }

    pub const fn millionths(self) -> u32 {
        self.0
    }

    /// This share of `total`, rounded down.
    pub fn of(self, total: u64) -> u64 {
        u64::try_from(u128::from(total) * u128::from(self.0) / Self::MILLION).unwrap_or(u64::MAX)
    }

    /// Whether `part` is at least this share of `total`.
    pub fn reached_by(self, part: u64, total: u64) -> bool {
        u128::from(part) * Self::MILLION >= u128::from(total) * u128::from(self.0)
    }
}
