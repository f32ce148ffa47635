//! The messages that wait for each channel, in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use herdguard_config::{AlertsConfig, Channel};
use jiff::Timestamp;
use tracing::warn;

use super::message::Message;
use super::report::{DeliveryCounts, Report};

const MAX_MESSAGES: usize = 100;
const MAX_ALERTS: usize = 10_000;
const OLDEST_SECONDS: i64 = 24 * 3600;

#[derive(Default)]
pub struct Outbox {
    queues: BTreeMap<&'static str, Queue>,
    /// Since the spool was last written.
    pub changed: bool,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Arc<Message>>,
    counts: DeliveryCounts,
    failing: bool,
}

impl Outbox {
    pub fn new(config: &AlertsConfig, saved: Vec<(String, Message)>) -> Self {
        let mut outbox = Self::default();
        outbox.configure(config);
        for (kind, message) in saved {
            if let Some(queue) = outbox.queues.get_mut(kind.as_str()) {
                queue.push(&kind, Arc::new(message));
            }
        }
        outbox
    }

    /// A channel whose settings have changed keeps its messages, as that may be what mends it.
    pub fn configure(&mut self, config: &AlertsConfig) {
        let mut old = std::mem::take(&mut self.queues);
        let kinds = config.channels.iter().map(Channel::kind);
        self.queues = kinds.map(|kind| (kind, old.remove(kind).unwrap_or_default())).collect();
        self.changed |= !old.is_empty();
    }

    pub fn clear(&mut self) {
        for queue in self.queues.values_mut() {
            self.changed |= !queue.messages.is_empty();
            queue.messages.clear();
        }
    }

    pub fn post(&mut self, alerts: Vec<Report>) {
        self.post_to(|_| true, alerts);
    }

    pub fn post_to(&mut self, is_wanted: impl Fn(&str) -> bool, alerts: Vec<Report>) {
        if !alerts.is_empty() {
            let message = Arc::new(Message::new(alerts));
            let queues = self.queues.iter_mut().filter(|(kind, _)| is_wanted(kind));
            queues.for_each(|(kind, queue)| queue.push(kind, Arc::clone(&message)));
            self.changed = true;
        }
    }

    /// The oldest message, which stays until it is settled.
    pub fn next(&mut self, kind: &str) -> Option<Arc<Message>> {
        let queue = self.queues.get_mut(kind)?;
        let oldest = Timestamp::now().as_second() - OLDEST_SECONDS;
        while queue.messages.pop_front_if(|message| message.made_at < oldest).is_some() {
            warn!("alerts: dropped a message that {kind} has not taken in a day");
            (queue.counts.dropped, self.changed) = (queue.counts.dropped + 1, true);
        }
        queue.messages.front().cloned()
    }

    pub fn note_failure(&mut self, kind: &str) {
        if let Some(queue) = self.queues.get_mut(kind) {
            (queue.counts.failed, queue.failing) = (queue.counts.failed + 1, true);
        }
    }

    /// Lets the others be tried before the first. They are in order again once one is settled.
    pub fn put_off(&mut self, kind: &str) {
        if let Some(queue) = self.queues.get_mut(kind).filter(|it| !it.messages.is_empty()) {
            queue.messages.rotate_left(1);
        }
    }

    /// Does nothing for a message that is not in the queue.
    pub fn settle(&mut self, kind: &str, message: &Message, delivered: bool) {
        let Some(queue) = self.queues.get_mut(kind) else { return };
        queue.failing = false;
        if queue.messages.pop_front_if(|first| first.id == message.id).is_some() {
            *if delivered { &mut queue.counts.delivered } else { &mut queue.counts.dropped } += 1;
            queue.messages.make_contiguous().sort_by_key(|message| message.made_at);
            self.changed = true;
        }
    }

    /// Whether a channel that works has messages left.
    pub fn is_draining(&self) -> bool {
        self.queues.values().any(|queue| !queue.failing && !queue.messages.is_empty())
    }

    pub fn counts(&self) -> Vec<DeliveryCounts> {
        let counts = |(&channel, queue): (&&'static str, &Queue)| DeliveryCounts {
            channel,
            pending: queue.messages.len() as u64,
            ..queue.counts
        };
        self.queues.iter().map(counts).collect()
    }

    pub fn messages(&self) -> Vec<(String, Message)> {
        let all = self.queues.iter().flat_map(|(&kind, queue)| {
            queue.messages.iter().map(move |message| (kind.to_owned(), Message::clone(message)))
        });
        all.collect()
    }
}

impl Queue {
    /// The oldest make room, as the newest say how things stand.
    fn push(&mut self, kind: &str, message: Arc<Message>) {
        let held = self.messages.iter().chain([&message]);
        let mut alerts: usize = held.map(|message| message.alerts.len()).sum();
        while self.messages.len() >= MAX_MESSAGES || alerts > MAX_ALERTS {
            let Some(dropped) = self.messages.pop_front() else { break };
            warn!("alerts: dropped the oldest message for {kind}, as too many are waiting");
            alerts -= dropped.alerts.len();
            self.counts.dropped += 1;
        }
        self.messages.push_back(message);
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::example;
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest_messages_and_counts_them() {
        let mut outbox = Outbox { queues: [("slack", Queue::default())].into(), changed: false };
        (0..103).for_each(|key| outbox.post(vec![example("a", key).1]));
        assert_eq!((outbox.counts()[0].pending, outbox.counts()[0].dropped), (100, 3));
        assert_eq!(
            outbox.next("slack").unwrap().alerts[0].request.as_deref(),
            Some("GET /track/3")
        );
    }
}
