//! Alertmanager's `POST /api/v2/alerts`. Alerts with the same labels are one alert to it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Message;
use crate::alerts::report::{Report, rfc3339};

/// Alertmanager resolves an alert that is not sent again before it lapses.
pub const RESEND_EVERY: Duration = Duration::from_secs(60);
const LAPSES_AFTER: Duration = Duration::from_secs(5 * 60);

pub fn body(message: &Message) -> Value {
    message.alerts.iter().map(entry).collect()
}

fn entry(alert: &Report) -> Value {
    let mut labels = BTreeMap::from([
        ("alertname", &*alert.rule),
        ("service", "herdguard"),
        ("upstream", &*alert.upstream),
    ]);
    labels.extend(alert.route.as_deref().map(|route| ("route", route)));
    labels.extend(alert.request.as_deref().map(|request| ("request", request)));
    labels.extend(alert.id.as_deref().map(|id| ("alert_id", id)));
    let now = Timestamp::now();
    let lapses = rfc3339(now.checked_add(LAPSES_AFTER).unwrap_or(now));
    // An end before the start, from a clock that was set back, would be refused.
    let ends_at = alert.ended_at.as_ref().unwrap_or(&lapses).max(&alert.started_at);
    let mut annotations = BTreeMap::from([
        ("summary", &alert.summary),
        ("action", &alert.action),
        ("advice", &alert.advice),
    ]);
    // As a label, it would make a new alert of this one each time that it changed.
    annotations.extend(alert.caller.as_ref().map(|caller| ("caller", caller)));
    json!({
        "labels": labels,
        "annotations": annotations,
        "startsAt": alert.started_at,
        "endsAt": ends_at,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::board::updated;
    use crate::alerts::report::example;

    #[test]
    fn alertmanager_knows_an_alert_whoever_its_caller_is() {
        let first = example("a", 0).1;
        let later = entry(&Report { caller: Some("batch".into()), ..first.clone() });
        assert_eq!(later["labels"], entry(&first)["labels"]);
        assert_eq!(later["annotations"]["caller"], "batch");
    }

    #[test]
    fn an_alert_that_an_older_guard_announced_ends_under_the_labels_that_it_had() {
        let latest = example("a", 0).1;
        let inherited = Report { id: None, ..latest.clone() };
        let labels = entry(&inherited)["labels"].take();
        assert_eq!(labels.get("alert_id"), None);
        assert_eq!(entry(&updated(inherited, latest).resolved())["labels"], labels);
    }
}
