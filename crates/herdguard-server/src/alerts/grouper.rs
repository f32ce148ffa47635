//! Which alerts this instance has announced, and when the next message is due.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::board::updated;
use super::report::{Id, Report, Status};

/// News waits this long for the news that comes with it.
const GATHER: Duration = Duration::from_millis(1500);

/// The least time between messages, when trouble starts on an upstream that had none.
const URGENT_GAP: Duration = Duration::from_secs(5);

/// Long enough to find that whoever announced a resolved alert has died.
const LINGER: Duration = Duration::from_secs(20);

const MAX_NEWS: usize = 10_000;

pub struct Grouper {
    started: Instant,
    /// This instance has taken these on, and owes each its resolution.
    own: BTreeMap<Id, Own>,
    /// Another instance may have taken these on.
    pub others: BTreeMap<Id, Other>,
    /// Own alerts that have resolved, of which the fleet has yet to hear.
    pub closed: Vec<Id>,
    news: BTreeMap<Id, Report>,
    gathering_since: Option<Instant>,
    urgent: bool,
    last_message: Option<Instant>,
    /// Since the spool was last written.
    pub changed: bool,
}

struct Own {
    report: Report,
    /// It comes from before a restart, and has not fired since.
    inherited: bool,
}

pub struct Other {
    pub report: Report,
    pub fired: Instant,
    /// Whether the store has been asked who is to announce it.
    pub asked: bool,
    resolved: Option<Instant>,
}

impl Grouper {
    pub fn new(announced: Vec<(Id, Report)>, news: Vec<(Id, Report)>, now: Instant) -> Self {
        let inherit = |(id, report)| (id, Own { report, inherited: true });
        Self {
            started: now,
            own: announced.into_iter().map(inherit).collect(),
            others: BTreeMap::new(),
            closed: Vec::new(),
            gathering_since: (!news.is_empty()).then_some(now),
            news: news.into_iter().collect(),
            urgent: false,
            last_message: None,
            changed: false,
        }
    }

    /// For when there is nobody to tell.
    pub fn clear(&mut self) {
        let changed = self.changed || !self.own.is_empty() || !self.news.is_empty();
        *self = Self { changed, ..Self::new(Vec::new(), Vec::new(), self.started) };
    }

    pub fn follow(
        &mut self,
        firing: &BTreeMap<Id, Report>,
        resolved: Vec<(Id, Report)>,
        now: Instant,
    ) {
        for (id, report) in resolved {
            if let Some(own) = self.own.remove(&id) {
                self.tell(id, updated(own.report, report), now);
            } else if let Some(other) = self.others.get_mut(&id) {
                (other.report, other.resolved) = (report, Some(now));
            }
        }
        self.others.retain(|_, other| other.resolved.is_none_or(|at| now < at + LINGER));
        for (id, report) in firing {
            if let Some(own) = self.own.get_mut(id) {
                *own =
                    Own { report: updated(own.report.clone(), report.clone()), inherited: false };
                if let Some(unsent) = self.news.get_mut(id) {
                    unsent.clone_from(&own.report);
                }
            } else if let Some(other) = self.others.get_mut(id).filter(|it| it.resolved.is_none()) {
                other.report.clone_from(report);
            } else {
                let other =
                    Other { report: report.clone(), fired: now, asked: false, resolved: None };
                self.others.insert(id.clone(), other);
            }
        }
    }

    /// Resolves what was firing before a restart, and has had its time to fire again. Another instance
    /// may have taken it on meanwhile, so if the store can be asked, it has to be won again first.
    pub fn close_inherited(
        &mut self,
        now: Instant,
        time_to_refire: impl Fn(&Id) -> Duration,
        can_ask: impl Fn(&Id) -> bool,
    ) {
        let up = now - self.started;
        let over = self.own.extract_if(.., |id, own| own.inherited && up >= time_to_refire(id));
        for (id, Own { report, .. }) in over.collect::<Vec<_>>() {
            let report = report.resolved_because("Not seen since the guard restarted.");
            if can_ask(&id) {
                self.others.insert(
                    id,
                    Other { report, fired: self.started, asked: false, resolved: Some(now) },
                );
                self.changed = true;
            } else {
                self.tell(id, report, now);
            }
        }
    }

    /// Makes an alert this instance's to announce.
    pub fn take_on(&mut self, id: &Id, now: Instant) {
        let Some(Other { mut report, .. }) = self.others.remove(id) else { return };
        // It takes the place of its own unsent resolution, which may be from before a restart.
        if let Some(unsent) = self.news.get(id) {
            report.id.clone_from(&unsent.id);
        }
        if report.status == Status::Firing {
            self.urgent |= !self.leads(&id.upstream);
            self.own.insert(id.clone(), Own { report: report.clone(), inherited: false });
        }
        self.tell(id.clone(), report, now);
    }

    /// For an instance that has no fleet.
    pub fn take_on_all(&mut self, now: Instant) {
        for id in self.others.keys().cloned().collect::<Vec<_>>() {
            self.take_on(&id, now);
        }
        self.closed.clear();
    }

    /// Whether it has taken on any alert of this upstream.
    pub fn leads(&self, upstream: &str) -> bool {
        self.own_of(upstream).next().is_some()
    }

    pub fn own_of(&self, upstream: &str) -> impl Iterator<Item = &Id> {
        let first = Id { upstream: upstream.into(), rule: String::new(), route: None, key: 0 };
        self.own.range(first..).map(|(id, _)| id).take_while(move |id| id.upstream == upstream)
    }

    fn tell(&mut self, id: Id, report: Report, now: Instant) {
        if report.status == Status::Resolved && self.closed.len() < MAX_NEWS {
            self.closed.push(id.clone());
        }
        self.news.insert(id, report);
        self.gathering_since.get_or_insert(now);
        self.changed = true;
    }

    pub fn is_due(&self, now: Instant, interval: Duration) -> bool {
        let gap = if self.urgent { interval.min(URGENT_GAP) } else { interval };
        let gathered = self.gathering_since.is_some_and(|since| now - since >= GATHER);
        self.news.len() >= MAX_NEWS
            || (gathered && self.last_message.is_none_or(|last| now - last >= gap))
    }

    pub fn take_news(&mut self, now: Instant) -> Vec<Report> {
        self.changed |= !self.news.is_empty();
        (self.gathering_since, self.urgent, self.last_message) = (None, false, Some(now));
        std::mem::take(&mut self.news).into_values().collect()
    }

    pub fn announced(&self) -> Vec<(Id, Report)> {
        self.own.iter().map(|(id, own)| (id.clone(), own.report.clone())).collect()
    }

    pub fn news(&self) -> Vec<(Id, Report)> {
        self.news.clone().into_iter().collect()
    }

    /// The alerts that receivers have not been told are over.
    pub fn standing(&self) -> Vec<Report> {
        let ending = self.news.values().filter(|report| report.status == Status::Resolved);
        let ending =
            ending.map(|it| Report { status: Status::Firing, ended_at: None, ..it.clone() });
        self.own.values().map(|own| own.report.clone()).chain(ending).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::example;
    use super::*;

    /// Each alert is its upstream, its key and the seconds in which it fires. Gives the second at
    /// which each message leaves, and the statuses in it.
    fn play(saved: Vec<(Id, Report)>, alerts: &[(&str, u64, u64, u64)]) -> Vec<(u64, Vec<Status>)> {
        let start = Instant::now();
        let (mut grouper, mut messages) = (Grouper::new(saved, Vec::new(), start), Vec::new());
        for second in 0..200 {
            let now = start + Duration::from_secs(second);
            let firing = alerts.iter().filter(|each| (each.2..each.3).contains(&second));
            let ended = alerts.iter().filter(|each| each.3 == second).map(|it| example(it.0, it.1));
            let ended = ended.map(|(id, report)| (id, report.resolved())).collect();
            grouper.follow(&firing.map(|each| example(each.0, each.1)).collect(), ended, now);
            grouper.close_inherited(now, |_| Duration::from_secs(60), |_| true);
            grouper.take_on_all(now);
            if grouper.is_due(now, Duration::from_secs(30)) {
                messages
                    .push((second, grouper.take_news(now).iter().map(|it| it.status).collect()));
            }
        }
        messages
    }

    fn sizes(alerts: &[(&str, u64, u64, u64)]) -> Vec<(u64, usize)> {
        play(Vec::new(), alerts).into_iter().map(|(at, all)| (at, all.len())).collect()
    }

    #[test]
    fn the_alerts_of_one_outage_are_a_few_messages_and_the_first_is_prompt() {
        let alerts: Vec<_> = (0..8).map(|key| ("a", key, key * 3, 100 + key * 3)).collect();
        assert_eq!(sizes(&alerts), [(2, 1), (32, 7), (102, 1), (132, 7)]);
    }

    #[test]
    fn trouble_on_another_upstream_does_not_wait_for_the_interval() {
        assert_eq!(sizes(&[("a", 1, 0, 999), ("b", 1, 3, 999)]), [(2, 1), (7, 1)]);
    }

    #[test]
    fn a_thousand_upstreams_that_fail_together_are_two_messages() {
        let names: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
        let alerts: Vec<_> = (0..).zip(&names).map(|(n, name)| (&**name, 0, n % 5, 999)).collect();
        assert_eq!(sizes(&alerts), [(2, 600), (7, 400)]);
    }

    #[test]
    fn an_alert_that_returns_before_its_end_is_told_keeps_the_id_that_receivers_know() {
        let ((id, report), now) = (example("a", 1), Instant::now());
        let ended = Report { id: Some("old".into()), ..report.clone() }.resolved();
        let mut grouper = Grouper::new(Vec::new(), vec![(id.clone(), ended)], now);
        grouper.follow(
            &[(id, Report { id: Some("new".into()), ..report })].into(),
            Vec::new(),
            now,
        );
        grouper.take_on_all(now);
        assert_eq!(grouper.take_news(now)[0].id.as_deref(), Some("old"));
    }

    #[test]
    fn an_alert_from_before_a_restart_is_resolved_and_not_announced_again() {
        let saved = || vec![example("a", 1)];
        assert_eq!(play(saved(), &[]), [(62, vec![Status::Resolved])]);
        assert_eq!(play(saved(), &[("a", 1, 9, 100)]), [(102, vec![Status::Resolved])]);
    }
}
