//! Choosing, for each alert, the one instance of a fleet that announces it.
//!
//! A claim is won if nobody has won it within the asker's `hold`. So one with no hold always wins,
//! and renews a lease that the others ask for with a long hold and get only once it has lapsed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::Location;
use herdguard_core::Jitter;
use herdguard_core::detect::Rule;
use herdguard_runtime::driver::{Guard, random_seed};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Alerts;
use super::report::{Id, Status};
use crate::shared::Shared;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LEASE: Duration = Duration::from_secs(10);

/// The first instance to see trouble on an upstream has this long to take on each alert, so that
/// one incident comes from one instance, in one set of messages.
const LEAD: Duration = Duration::from_secs(5);
const LEAD_NAME: &str = "alert-lead";

/// The store keeps a claim's name for weeks, so the alerts of a rule share this many.
const BUCKETS: u64 = 61;

/// While the store is up, two instances are chosen to speak for the fleet when it is down.
const SEATS: [&str; 2] = ["alert-seat-0", "alert-seat-1"];
const SEAT_EVERY: Duration = Duration::from_secs(10);
const SEAT_LEASE: Duration = Duration::from_secs(30);

struct Fleet {
    alerts: Arc<Alerts>,
    /// The seat that this instance holds, and when it was last renewed.
    seat: Option<(&'static str, Instant)>,
    /// Whether the store has said that both seats are taken.
    others_seated: bool,
    /// This instance's place, from 0 to 1, in the order of speaking without a store or a seat.
    place: f64,
    /// When each upstream's store was first and last seen down, if that was lately.
    outages: BTreeMap<String, (Instant, Instant)>,
}

/// One upstream's business with the store.
#[derive(Default)]
struct Round {
    renew: BTreeSet<String>,
    leads: bool,
    /// Each alert, how long ago it fired, and whether it still does.
    wanted: Vec<(Id, Duration, Status)>,
}

pub async fn run(alerts: Arc<Alerts>, shared: Arc<Shared>) {
    if matches!(shared.settings.load().store, Location::Folder(_)) {
        return;
    }
    let place = Jitter::new(random_seed().unwrap_or_default()).up_to(Duration::from_secs(1));
    let (place, outages) = (place.as_secs_f64(), BTreeMap::new());
    let mut fleet = Fleet { alerts, seat: None, others_seated: false, place, outages };
    let (mut renew_at, mut seat_at) = (Instant::now(), Instant::now());
    loop {
        if !fleet.alerts.config.load().channels.is_empty() {
            let guards: Vec<_> = shared.settings.load().guards().cloned().collect();
            let now = Instant::now();
            if let Some(guard) = guards.first().filter(|_| now >= seat_at) {
                let answered = fleet.keep_seat(guard).await.is_some();
                seat_at = now + if answered { SEAT_EVERY } else { RENEW_EVERY };
            }
            let renewing = now >= renew_at;
            if renewing {
                renew_at = now + RENEW_EVERY;
            }
            fleet.settle(&guards, renewing).await;
        }
        sleep(LOOK_EVERY).await;
    }
}

impl Fleet {
    /// `None`, with nothing changed, if the store is down.
    async fn keep_seat(&mut self, guard: &Guard) -> Option<()> {
        let asked = Instant::now();
        // A seat that has lapsed may be another's by now, so it is asked for like any other.
        if let Some((seat, _)) = self.seat.filter(|&(_, at)| asked < at + SEAT_LEASE) {
            guard.try_claim(seat, Duration::ZERO).await.ok()?;
            self.seat = Some((seat, asked));
            return Some(());
        }
        for seat in SEATS {
            if guard.try_claim(seat, SEAT_LEASE).await.ok()? {
                self.seat = Some((seat, asked));
                return Some(());
            }
        }
        (self.seat, self.others_seated) = (None, true);
        Some(())
    }

    async fn settle(&mut self, guards: &[Arc<Guard>], renewing: bool) {
        let mut rounds = JoinSet::new();
        for (guard, round) in self.plan(guards, renewing) {
            rounds.spawn_local(round.play(guard));
        }
        while let Some(won) = rounds.join_next().await {
            let mut grouper = self.alerts.grouper.lock();
            won.iter().flatten().for_each(|id| grouper.take_on(id, Instant::now()));
        }
    }

    /// Takes on at once what needs no answer from the store, and lists what does.
    fn plan(&mut self, guards: &[Arc<Guard>], renewing: bool) -> Vec<(Arc<Guard>, Round)> {
        let (alerts, now) = (Arc::clone(&self.alerts), Instant::now());
        let mut grouper = alerts.grouper.lock();
        self.outages.retain(|_, (_, last)| now < *last + LEAD);
        let mut rounds: BTreeMap<String, Round> = BTreeMap::new();
        for id in std::mem::take(&mut grouper.closed) {
            rounds.entry(id.upstream.clone()).or_default().renew.insert(over_name(&id));
        }
        for (id, other) in &mut grouper.others {
            if !std::mem::replace(&mut other.asked, true) || renewing {
                let wanted = (id.clone(), now - other.fired, other.report.status);
                rounds.entry(id.upstream.clone()).or_default().wanted.push(wanted);
            }
        }
        let mut planned = Vec::new();
        for guard in guards {
            let name = guard.name();
            let mut round = rounds.remove(name).unwrap_or_default();
            let down = alerts.watch_of(name).is_some_and(|watch| watch.is_store_down());
            if down {
                self.outages.entry(name.to_owned()).or_insert((now, now)).1 = now;
            }
            let held: BTreeSet<_> = grouper.own_of(name).map(lease_name).collect();
            // It lasts a little longer than the store's, so that those who spoke during it have
            // time to renew their leases.
            let outage = self.outages.get(name).map(|&(first, _)| now - first);
            round.wanted.retain(|(id, age, status)| {
                let of_store = id.rule == Rule::StoreDown.name();
                let is_stranded = match of_store {
                    true => down || self.seat.is_some(),
                    false => down && outage.is_some_and(|outage| was_left_open(*age, outage)),
                };
                let unaided = is_stranded
                    && *age >= self.wait_unaided(guard.status().state.fleet_size, of_store);
                let ours = *status == Status::Firing && (unaided || held.contains(&lease_name(id)));
                if ours {
                    grouper.take_on(id, now);
                }
                !ours && !of_store && outage.is_none()
            });
            round.leads = !held.is_empty();
            if renewing && round.leads {
                round.renew.extend(held.into_iter().chain([LEAD_NAME.to_owned()]));
            }
            if !down && (!round.renew.is_empty() || !round.wanted.is_empty()) {
                planned.push((Arc::clone(guard), round));
            }
        }
        planned
    }

    /// How long an alert must fire before this instance announces it without the store's word.
    fn wait_unaided(&self, fleet_size: u32, of_store: bool) -> Duration {
        if self.seat.is_some() || fleet_size as usize <= SEATS.len() {
            return Duration::ZERO;
        }
        wait_in_line(self.place * f64::from(fleet_size), self.others_seated, of_store)
    }
}

/// One that fired well before the outage is another instance's, or it would be this one's by now.
fn was_left_open(age: Duration, outage: Duration) -> bool {
    age < outage + LEASE
}

/// Those with seats may have died, or may not see the trouble, so everyone speaks in the end. The
/// wait grows with a power of the rank, so the number who have spoken grows with a root of the
/// time, and not with the fleet.
fn wait_in_line(rank: f64, others_seated: bool, of_store: bool) -> Duration {
    let seconds = match (others_seated, of_store) {
        (true, true) => 60.0 + 30.0 * rank.powi(2),
        (true, false) => 3.0 * rank.powi(2),
        // It has never reached the store, and may well be alone.
        (false, _) => rank.powi(3) / 20.0,
    };
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Round {
    /// Gives the alerts that are now this instance's.
    async fn play(self, guard: Arc<Guard>) -> Vec<Id> {
        let Self { renew, mut leads, mut wanted } = self;
        claim(&guard, renew.into_iter().map(|name| (name, Duration::ZERO))).await;
        let is_young = |age: Duration| age < LEAD + RENEW_EVERY;
        if !leads && wanted.iter().any(|&(_, age, _)| is_young(age)) {
            leads = guard.claim(LEAD_NAME, LEAD).await;
        }
        wanted.retain(|&(_, age, _)| leads || !is_young(age));
        let leases = claim(&guard, wanted.iter().map(|(id, ..)| (lease_name(id), LEASE))).await;
        wanted.retain(|(id, ..)| leases.contains(&lease_name(id)));

        // The lease of a resolved alert lapses whether its holder resolved it or died first. Only
        // in the first case has the `over` claim been won since about when the alert fired.
        let ended = wanted.iter().filter(|(.., status)| *status == Status::Resolved);
        let untold = claim(&guard, ended.map(|(id, age, _)| (over_name(id), *age + LEASE))).await;
        wanted
            .retain(|(id, _, status)| *status == Status::Firing || untold.contains(&over_name(id)));
        wanted.into_iter().map(|(id, ..)| id).collect()
    }
}

/// Asks for all of them at once, and gives those that it won.
async fn claim(
    guard: &Arc<Guard>,
    claims: impl Iterator<Item = (String, Duration)>,
) -> BTreeSet<String> {
    let mut asking = JoinSet::new();
    for (name, hold) in claims.collect::<BTreeMap<_, _>>() {
        let guard = Arc::clone(guard);
        asking.spawn_local(async move { guard.claim(&name, hold).await.then_some(name) });
    }
    let mut won = BTreeSet::new();
    while let Some(answer) = asking.join_next().await {
        won.extend(answer.ok().flatten());
    }
    won
}

fn lease_name(id: &Id) -> String {
    let mix = |hash: u64, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    let hash = id.route.iter().flat_map(|route| route.bytes()).fold(id.key, mix);
    format!("alert-{}-{}", id.rule, hash % BUCKETS)
}

fn over_name(id: &Id) -> String {
    format!("{}-over", lease_name(id))
}

#[cfg(test)]
mod tests {
    use super::super::report::example;
    use super::*;

    #[test]
    fn without_a_store_few_of_a_thousand_speak_in_ten_minutes() {
        let speakers = |(seated, of_store)| {
            let waits = (0..1000).map(|rank| wait_in_line(f64::from(rank), seated, of_store));
            waits.filter(|wait| wait.as_secs() < 600).count()
        };
        assert_eq!([(true, true), (true, false), (false, true)].map(speakers), [5, 15, 23]);
    }

    #[test]
    fn an_outage_of_the_store_does_not_repeat_an_old_alert() {
        let [second, hour] = [1, 3600].map(Duration::from_secs);
        assert!(!was_left_open(hour, second) && !was_left_open(hour * 2, hour));
        assert!(was_left_open(second, hour) && was_left_open(hour + second, hour));
    }

    #[test]
    fn claim_names_come_from_a_bounded_set() {
        let names: BTreeSet<_> = (0..5000).map(|key| lease_name(&example("a", key).0)).collect();
        assert_eq!(names.len() as u64, BUCKETS);
    }
}
