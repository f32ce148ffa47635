//! One attempt to hand a message to a channel, in the form that it wants.

mod email;
mod post;
mod telegram;

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_config::{AlertsConfig, Channel};
use herdguard_core::{Fault, Outcome};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use self::email::Mailer;
use self::post::Poster;
use self::telegram::Bot;
use super::message::Message;
use super::report::{Report, rfc3339};

/// Alertmanager resolves an alert that is not sent again before it lapses.
pub const RESEND_EVERY: Duration = Duration::from_secs(60);
const LAPSES_AFTER: Duration = Duration::from_secs(5 * 60);

/// Under Telegram's limit of 4,096, and about what Slack shows without splitting it.
const MAX_CHAT: usize = 4000;
const MAX_TEXT: usize = 30_000;

pub enum Transport {
    Telegram(Bot),
    Slack(Poster),
    Webhook(Poster),
    Alertmanager(Poster),
    Email(Mailer),
}

pub struct Undelivered {
    pub outcome: Outcome,
    /// Holds no secret.
    pub why: String,
    /// The fault is in this message, which would hold up those behind it for ever.
    pub hopeless: bool,
}

impl Undelivered {
    fn fault(fault: Fault, why: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed(fault), why: why.into(), hopeless: false }
    }
}

impl Transport {
    pub fn new(channel: &Channel, config: &AlertsConfig) -> Result<Self, String> {
        let ca_file = config.ca_file.as_deref();
        Ok(match channel {
            Channel::Telegram(bot) => Self::Telegram(Bot::new(bot, config)?),
            Channel::Slack(hook) => Self::Slack(Poster::new(hook, config)?),
            Channel::Webhook(hook) => Self::Webhook(Poster::new(hook, config)?),
            Channel::Alertmanager(hook) => Self::Alertmanager(Poster::new(hook, config)?),
            Channel::Email(email) => Self::Email(Mailer::new(email, ca_file)?),
        })
    }

    pub async fn send(&mut self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        let attempt = async {
            match self {
                Self::Telegram(bot) => bot.send(message, deadline).await,
                Self::Slack(poster) => {
                    let reply = poster.post(&slack(message), deadline).await?;
                    reply.verdict(slack_error(&reply.body))
                }
                Self::Webhook(poster) => {
                    let text = message.text(MAX_TEXT);
                    let body = json!({"id": message.id, "text": text, "alerts": message.alerts});
                    poster.post(&body, deadline).await?.verdict(None)
                }
                Self::Alertmanager(poster) => {
                    let body = message.alerts.iter().map(alertmanager).collect();
                    poster.post(&body, deadline).await?.verdict(None)
                }
                Self::Email(mailer) => mailer.send(message).await,
            }
        };
        let late = |_| Undelivered::fault(Fault::Timeout, "it did not answer in time");
        timeout_at(deadline, attempt).await.map_err(late)?
    }
}

fn slack(message: &Message) -> Value {
    let text = message.text(MAX_CHAT);
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({
        "text": text,
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

/// Slack's errors are single words. Any other reply could be quoting the URL.
fn slack_error(body: &[u8]) -> Option<&str> {
    let is_code = |text: &&str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    str::from_utf8(body).ok().filter(|text| (1..50).contains(&text.len())).filter(is_code)
}

fn alertmanager(alert: &Report) -> Value {
    let mut labels = BTreeMap::from([
        ("alertname", &*alert.rule),
        ("service", "herdguard"),
        ("upstream", &*alert.upstream),
    ]);
    labels.extend(alert.route.as_deref().map(|route| ("route", route)));
    labels.extend(alert.request.as_deref().map(|request| ("request", request)));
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
    use super::super::report::example;
    use super::*;

    #[test]
    fn alertmanager_knows_an_alert_whoever_its_caller_is() {
        let first = example("a", 0).1;
        let later = alertmanager(&Report { caller: Some("batch".into()), ..first.clone() });
        assert_eq!(later["labels"], alertmanager(&first)["labels"]);
        assert_eq!(later["annotations"]["caller"], "batch");
    }

    #[test]
    fn a_request_cannot_mention_or_link_in_slack() {
        let report = Report { request: Some("GET /<!channel>?a&b".into()), ..example("a", 0).1 };
        let body = slack(&Message::new(vec![report]));
        assert!(body["text"].as_str().unwrap().contains("GET /&lt;!channel&gt;?a&amp;b"));
        assert_eq!(body["parse"], "none");
    }
}
