//! A group of alerts, as text for people.

use std::collections::{BTreeMap, BTreeSet};

use herdguard_runtime::driver::random_seed;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::report::{Report, Status};
use super::wording::counted;

/// How many alerts of one rule are told in full.
const MAX_OF_A_RULE: usize = 5;
const MAX_NAMED: usize = 3;

const TITLE: &str = "[herdguard]";
const ADVICE: &str = "What to do:";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The same in every attempt, so that a receiver can drop a repeat.
    pub id: String,
    /// Seconds since 1970.
    pub made_at: i64,
    pub alerts: Vec<Report>,
}

impl Message {
    pub fn new(alerts: Vec<Report>) -> Self {
        let id = format!("{:016x}", random_seed().unwrap_or_default());
        Self { id, made_at: Timestamp::now().as_second(), alerts }
    }

    /// One line, with nothing in it that a caller chose.
    pub fn title(&self) -> String {
        let part = |status, word| {
            let alerts = self.alerts.iter().filter(|alert| alert.status == status);
            let rules = named(alerts.clone().map(|alert| &*alert.rule).collect());
            let upstreams = named(alerts.map(|alert| &*alert.upstream).collect());
            (!rules.is_empty()).then(|| format!("{word}: {rules} on {upstreams}"))
        };
        let parts = [part(Status::Firing, "FIRING"), part(Status::Resolved, "OVER")];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        format!("{TITLE} {}", parts.join("; ")).replace(char::is_control, " ")
    }

    /// At most `longest` UTF-16 units, which is how Telegram counts.
    pub fn text(&self, longest: usize) -> String {
        let mut groups: BTreeMap<_, Vec<&Report>> = BTreeMap::new();
        for alert in &self.alerts {
            groups.entry((alert.status == Status::Resolved, &alert.rule)).or_default().push(alert);
        }
        let text = |most| {
            let groups = groups.values().map(|alerts| group(alerts, most));
            [self.title()].into_iter().chain(groups).collect::<Vec<_>>().join("\n\n")
        };
        let fits = |text: &String| text.encode_utf16().count() <= longest;
        (1..=MAX_OF_A_RULE).rev().map(text).find(fits).unwrap_or_else(|| cut(&text(1), longest))
    }
}

/// At most `longest` UTF-16 units, with an ellipsis if any are left out.
pub fn cut(text: &str, longest: usize) -> String {
    if text.encode_utf16().count() <= longest {
        return text.to_owned();
    }
    let mut units = 1;
    let has_room = |c: &char| {
        units += c.len_utf16();
        units <= longest
    };
    text.chars().take_while(has_room).chain(['…']).collect()
}

/// Alerts of one rule and status.
fn group(alerts: &[&Report], most: usize) -> String {
    let mut lines = Vec::new();
    for alert in alerts.iter().take(most) {
        let over = if alert.status == Status::Resolved { "Over: " } else { "" };
        let request = alert.request.as_ref().map(|at| format!(": {at}")).unwrap_or_default();
        lines.push(format!("{over}{} on {}{request}", alert.rule, alert.place()));
        lines.push(format!("  {} {}", alert.summary, alert.action));
        lines.extend(alert.caller_line().map(|line| format!("  {line}")));
    }
    let mut lines: Vec<_> = lines.iter().map(|line| inert(line)).collect();
    if let Some(rest) = alerts.get(most..).filter(|rest| !rest.is_empty()) {
        let upstreams = named(rest.iter().map(|alert| &*alert.upstream).collect());
        lines.push(format!("And {} like it, on {upstreams}.", counted(rest.len() as u64, "alert")));
    }
    let firing = alerts.first().filter(|alert| alert.status == Status::Firing);
    lines.extend(firing.map(|alert| format!("{ADVICE} {}", alert.advice)));
    lines.join("\n")
}

/// Whether a line of [`Message::text`] may hold a name, a host or a path that a caller chose.
pub fn may_quote_a_caller(line: &str) -> bool {
    !(line.is_empty() || line.starts_with(TITLE) || line.starts_with(ADVICE))
}

/// Even in plain text, chats take `@name` for a mention, and they and mail readers link a URL. So
/// that `@` and the URL's `:` become full-width ones. The `@` in an email address is left, as it
/// follows a letter or a digit.
pub fn inert(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        let is_mention = c == '@' && !safe.ends_with(|last: char| last.is_ascii_alphanumeric());
        safe.push(if is_mention { '＠' } else { c });
    }
    safe.replace("://", "：//")
}

fn named(names: BTreeSet<&str>) -> String {
    let first = names.iter().take(MAX_NAMED).copied().collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_NAMED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::example;
    use super::*;

    #[test]
    fn four_stuck_orders_are_each_named_and_the_advice_is_given_once() {
        let text = Message::new((0..4).map(|key| example("a", key).1).collect()).text(4096);
        assert!(text.starts_with("[herdguard] FIRING: runaway-loop on a\n"));
        assert_eq!((text.matches("GET /track/").count(), text.matches("What to").count()), (4, 1));
    }

    #[test]
    fn a_caller_cannot_mention_anyone() {
        let report = Report { caller: Some("@all, bob@shop (@ops)".into()), ..example("a", 0).1 };
        let text = Message::new(vec![report]).text(4096);
        assert!(text.contains("\n  Caller: ＠all, bob@shop (＠ops)\n"), "{text}");
    }

    #[test]
    fn a_thousand_alerts_are_counted_and_not_listed() {
        let message = Message::new((0..1000).map(|n| example(&format!("u{n}"), 0).1).collect());
        assert!(message.title().ends_with("and 997 more"));
        assert!(message.text(4096).contains("And 995 alerts like it"));
    }

    #[test]
    fn text_that_cannot_be_folded_is_cut_to_length() {
        let report = Report { summary: "🚚".repeat(5000), ..example("a", 0).1 };
        let units = Message::new(vec![report]).text(4096).encode_utf16().count();
        assert!((4095..=4096).contains(&units), "{units}");
    }

    #[test]
    fn a_label_or_a_path_cannot_link_or_mention() {
        let (summary, request) = ("A tenant: https://a.example".into(), Some("GET /@all".into()));
        let text = Message::new(vec![Report { summary, request, ..example("a", 0).1 }]).text(4096);
        let quoting: String = text.lines().filter(|line| may_quote_a_caller(line)).collect();
        assert!(quoting.contains("GET /＠all  A tenant: https：//a.example"), "{text}");
    }
}
