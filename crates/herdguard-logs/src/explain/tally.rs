//! Counts the calls of one suspect.

use std::cmp::Reverse;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::SECOND;
use crate::calls::Call;
use crate::charge::Charge;
use crate::detect::{Kind, Scope, Suspect};
use crate::episodes::tells_of_api;
use crate::parse::{Cause, Handling, Outcome};
use crate::report::Count;
use crate::spend::Sums;
use crate::when::Steps;
use crate::{guard, routes};

const TOP: usize = 10;
const WAYS: usize = 4;
const SETS: usize = 512;

/// The detector names only a few loops at once. A request that has failed this often in a row
/// while they run is one more.
const LOOPING: u32 = 12;

#[derive(Default)]
pub(super) struct Tally {
    /// The time, file and line of the first call.
    pub first: Option<(i64, u32, u64)>,
    pub last: i64,
    pub calls: u64,
    pub failed: u64,
    pub sent: u64,
    pub spent: Sums,
    pub identified: u64,
    pub bodied: u64,
    pub close_up: Option<Steps>,
    pub sources: HashMap<u16, u64>,
    pub guard: guard::Counts,
    /// The failures, by cause and by status.
    pub causes: [u64; Cause::ALL.len()],
    pub statuses: HashMap<u16, u64>,
    /// The highest attempt that a line states, and how often the number rose by one.
    pub attempt: u8,
    pub counted_up: u32,
    last_attempt: u8,
    pub host: String,
    /// Empty unless the suspect is a route.
    pub route: String,
    keys: Vec<Key>,
}

/// A place in a table of the commonest keys. A newcomer takes the place and the weight of the
/// lightest in its set, so a common key gets in however late it comes.
#[derive(Default, Clone)]
struct Key {
    request: u64,
    weight: u64,
    /// Since it came in, so never more than the truth.
    calls: u64,
    name: Vec<u8>,
}

impl Tally {
    pub fn add(&mut self, suspect: &Suspect, call: &Call<'_>) {
        let record = &call.record;
        if record.upstream != suspect.upstream {
            return;
        }
        self.count_attempt(record.facts.attempt);
        if call.echo && record.facts.handling == Handling::NotGuarded {
            return;
        }
        let charge = Charge::unpack(record.charge);
        let belongs = match &suspect.kind {
            Kind::Agent { tools, .. } => charge.is_some_and(|charge| charge.tools == tools),
            Kind::Loop { requests, failing } => {
                call.request.is_some_and(|request| requests.contains(&request))
                    || (*failing && call.identified && call.failed_before >= LOOPING)
            }
            Kind::Waves { period, .. } => {
                let shown = (period.as_secs() as i64 * 10).clamp(20, 1200) * SECOND;
                let steps =
                    || Steps::new(suspect.start, suspect.end.min(suspect.start + shown), 240);
                if !call.echo {
                    self.close_up.get_or_insert_with(steps).add(record.at, call.failed);
                }
                call.failed || call.repeat
            }
            Kind::FixedDelay { .. } => call.repeat || record.facts.delay_ms > 0,
            Kind::Spike { .. } => true,
            Kind::Timeouts { .. } => call.timed_out(),
            Kind::Failing(Scope::Host(host)) => match record.facts.outcome {
                Outcome::Success => *host == 0 || *host == call.host(),
                _ => (call.failed || call.echo) && *host == call.host(),
            },
            Kind::Failing(Scope::Requests { requests, .. }) => requests.contains(&call.subject()),
            Kind::Failing(Scope::Route(route)) => routes::of(call) == Some(*route),
            Kind::Stacked { .. } => call.identified && call.failed,
            Kind::Failing(Scope::All) | Kind::Slow { .. } => true,
        };
        if !belongs {
            return;
        }
        self.guard.add(&record.facts);
        if call.echo {
            return;
        }
        if call.failed && tells_of_api(call) {
            self.causes[record.facts.cause as usize] += 1;
            *self.statuses.entry(record.facts.status).or_default() += 1;
            if self.host.is_empty() {
                self.host = String::from_utf8_lossy(call.host_name()).into_owned();
            }
        }
        if self.first.is_none() && matches!(suspect.kind, Kind::Failing(Scope::Route(_))) {
            self.route = routes::name(call).unwrap_or_default();
        }
        self.first.get_or_insert((record.at, record.file, record.line));
        self.last = record.at;
        self.calls += 1;
        self.failed += u64::from(call.failed);
        self.sent += u64::from(!record.facts.unsent);
        self.identified += u64::from(call.identified);
        self.bodied += u64::from(record.facts.bodied);
        if let Some(charge) = &charge {
            self.spent.add(charge);
        }
        if record.source != 0 {
            *self.sources.entry(record.source).or_default() += 1;
        }
        let is_bystander = matches!(suspect.kind, Kind::Failing(_)) && !call.failed;
        if let Some(request) = call.request.filter(|_| !is_bystander) {
            // An agent's requests all differ, so they are counted by name.
            let is_agent = matches!(suspect.kind, Kind::Agent { .. });
            self.add_key(if is_agent { xxh3_64(record.key) } else { request }, call);
        }
    }

    fn count_attempt(&mut self, attempt: u8) {
        if attempt > 0 {
            let rose = attempt - 1 == std::mem::replace(&mut self.last_attempt, attempt);
            self.counted_up = self.counted_up.saturating_add(rose.into());
            self.attempt = self.attempt.max(attempt);
        }
    }

    fn add_key(&mut self, request: u64, call: &Call<'_>) {
        self.keys.resize(SETS * WAYS, Key::default());
        let set = &mut self.keys[request as usize % SETS * WAYS..][..WAYS];
        let Some(key) = set.iter_mut().min_by_key(|key| (key.request != request, key.weight))
        else {
            return;
        };
        if key.request != request {
            (key.request, key.calls) = (request, 0);
            call.record.key.clone_into(&mut key.name);
            key.name.extend_from_slice(call.loose);
        }
        key.weight += 1;
        key.calls += 1;
    }

    /// The commonest keys, and how many keys the table holds.
    pub fn top_keys(&self) -> (Vec<Count>, usize) {
        let mut keys: Vec<_> = self.keys.iter().filter(|key| key.calls > 0).collect();
        keys.sort_by_key(|key| (Reverse(key.calls), &key.name));
        let count = |key: &&Key| Count {
            name: crate::key::shown(&String::from_utf8_lossy(&key.name)),
            calls: key.calls,
        };
        (keys.iter().take(TOP).map(count).collect(), keys.len())
    }

    pub fn top_sources(&self, names: &[String]) -> Vec<Count> {
        let named = |(&source, &calls): (&u16, &u64)| (Reverse(calls), &names[usize::from(source)]);
        let mut sources: Vec<_> = self.sources.iter().map(named).collect();
        sources.sort();
        let count = |(Reverse(calls), name): (_, &String)| Count { name: name.clone(), calls };
        sources.into_iter().take(TOP).map(count).collect()
    }
}
