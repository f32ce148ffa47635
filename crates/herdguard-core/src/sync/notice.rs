//! What the policies' facts say, and under which keys. The store reads none of it.
//!
//! A notice is about one moment, such as the end of a hold, and its fact expires a fixed time after.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::{cap, micros};
use super::protocol::{Fact, FactWrite, MAX_EXACT, When};
use crate::call::{Bucket, Credential, Fingerprint, Label, Lane, LaneSet, Lesson, Pause};
use crate::policy::RouteId;
use crate::time::Time;

/// Longer than any job that is claimed waits for its next turn.
const CLAIM_MEMORY: Duration = Duration::from_secs(35 * 24 * 3600);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The operator's. It never expires.
    Paused(bool),
    /// The operator's, for some of the calls.
    PausedFor(Pause),
    /// Until the hold ends.
    Hold {
        request: Fingerprint,
        failures: u32,
        doublings: u8,
        /// If set, it is only for copies whose other headers have this hash.
        headers: Option<u32>,
        is_rejected: bool,
    },
    /// From its moment.
    Release(Fingerprint),
    /// A request has failed once, and is not to count towards the breaker again until then.
    Failing(Fingerprint),
    /// Until the pause ends.
    ProviderPause {
        credential: Credential,
        /// `None` for the whole account.
        place: Option<(Lane, Option<Bucket>)>,
        /// The pause was cut short, and so ends with one call's test.
        then_test: bool,
    },
    /// A breaker is open. The moment is that of its next probe, when the outage will be `age` old.
    Outage { lanes: LaneSet, spared: Vec<Lane>, age: Duration },
    /// From its moment.
    Recovery(LaneSet),
    /// No other instance may probe until then. The next probe is due `early` before that, if this
    /// one has ended.
    Probe { lanes: LaneSet, early: Duration },
    /// Some attempts' results. Instances share a few `slot`s, which bounds what a fleet says.
    Results { slot: u32, results: Results },
    /// One guard's part in agreeing on a learned limit. Its `report` is the policy's to read.
    Learning { lanes: LaneSet, lesson: Lesson, slot: u32, report: serde_json::Value },
    /// A counter has changed, and may change again with no notice until then.
    Counted(String),
    /// A counter should be read at once, and nothing of it kept on standby.
    Recall(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results {
    pub successes: u32,
    pub failures: u32,
    /// If a success has ended the fleet's run of failures, how many failures came after it.
    pub new_run: Option<u32>,
}

/// A fact's value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// Lets an instance tell its own notices.
    pub author: u64,
    pub route: RouteId,
    /// On an upstream of many hosts, the one that it is about.
    #[serde(default, skip_serializing_if = "Label::is_none")]
    pub host: Label,
    pub notice: Notice,
}

/// A notice that is yet to be written.
#[derive(Debug, Clone)]
pub(crate) struct Post {
    pub notice: Notice,
    pub moment: Time,
    pub when: When,
}

/// A notice that another process has written.
pub(crate) struct Heard<'a> {
    pub notice: &'a Notice,
    pub author: u64,
    pub moment: Time,
    /// It was in the store when this instance started.
    pub is_restart: bool,
}

impl Notice {
    /// An outage is forgotten if no probe is made for this long after one was due.
    pub const OUTAGE_AFTERLIFE: Duration = Duration::from_secs(60);

    pub(crate) fn at(self, moment: Time) -> Post {
        Post { notice: self, moment, when: When::ALWAYS }
    }

    /// A post that is left out if another instance has made the like within `age`.
    pub(crate) fn at_unless_within(self, moment: Time, age: Duration) -> Post {
        Post { notice: self, moment, when: When::OlderThan(age) }
    }

    /// How long its fact outlasts its moment.
    pub fn afterlife(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Outage { .. } => return Self::OUTAGE_AFTERLIFE,
            Self::Paused(_)
            | Self::PausedFor(_)
            | Self::Failing(_)
            | Self::ProviderPause { .. }
            | Self::Probe { .. } => 0,
            Self::Results { .. } | Self::Learning { .. } | Self::Counted(_) | Self::Recall(_) => 5,
            Self::Hold { .. } | Self::Release(_) => 60,
            // It must outlast the narrower outages, and the holds, that it has ended.
            Self::Recovery(_) => 3600,
        })
    }
}

impl Envelope {
    /// Notices with one key replace each other.
    pub fn key(&self) -> String {
        let key = self.key_on_route();
        if self.host.is_none() { key } else { format!("{key}@{:x}", self.host.0) }
    }

    fn key_on_route(&self) -> String {
        let route = self.route;
        match &self.notice {
            Notice::Paused(_) => "paused".to_owned(),
            Notice::PausedFor(Pause { target, .. }) => {
                format!("paused/{}/{}", target.kind(), target.name())
            }
            Notice::Hold { request, .. } | Notice::Release(request) => {
                format!("hold/{route:x}/{:x}", request.0)
            }
            Notice::Failing(request) => format!("failing/{route:x}/{:x}", request.0),
            Notice::ProviderPause { credential, place, .. } => {
                let lane = place.map_or(0, |(lane, _)| LaneSet::from(lane).key());
                format!("pause/{route:x}/{:x}/{lane:x}", credential.0)
            }
            Notice::Outage { lanes, .. } | Notice::Recovery(lanes) => {
                format!("outage/{route:x}/{:x}", lanes.key())
            }
            Notice::Probe { lanes, .. } => format!("probe/{route:x}/{:x}", lanes.key()),
            Notice::Results { slot, .. } => format!("results/{route:x}/{slot}"),
            Notice::Learning { lanes, lesson, slot, .. } => {
                format!("learning/{route:x}/{:x}/{}/{slot}", lanes.key(), lesson.name())
            }
            Notice::Counted(counter) => format!("counted/{counter}"),
            Notice::Recall(counter) => format!("recall/{counter}"),
        }
    }

    /// `moment` is on the store's clock.
    pub fn write(&self, moment: u64, when: When) -> FactWrite {
        let until = cap(moment.saturating_add(micros(self.notice.afterlife())));
        let value = serde_json::to_string(self).unwrap_or_default();
        FactWrite { is_news: true, ..FactWrite::new(self.key(), value, until, when) }
    }

    pub fn manual_pause(paused: bool, when: When) -> FactWrite {
        Self::from_operator(Notice::Paused(paused)).write(MAX_EXACT, when)
    }

    pub(crate) fn from_operator(notice: Notice) -> Self {
        Self { author: 0, route: RouteId::NONE, host: Label::NONE, notice }
    }

    /// Also gives its moment. `None` for a fact that is no notice, or is a later version's.
    pub fn read(fact: &Fact) -> Option<(Self, u64)> {
        let envelope: Self = serde_json::from_str(&fact.value).ok()?;
        let moment = fact.until.saturating_sub(micros(envelope.notice.afterlife()));
        Some((envelope, moment))
    }
}

/// A lone instance's fact for a rate, which expires when the burst is whole again.
pub fn burst_key(rate: &str) -> String {
    format!("burst/{rate}")
}

/// Claims a job that one instance should do.
pub fn claim_write(name: &str, when: When, now: u64) -> FactWrite {
    FactWrite::new(format!("claim/{name}"), "", now.saturating_add(micros(CLAIM_MEMORY)), when)
}
