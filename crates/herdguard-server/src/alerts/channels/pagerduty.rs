//! PagerDuty's Events API v2, which takes one alert in each request.

use herdguard_config::{AlertsConfig, PagerDuty};
use herdguard_core::redact::without_secrets;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::post::{Poster, Reply};
use super::{Fate, Message, Undelivered};
use crate::alerts::message::{cut, inert};
use crate::alerts::public_id::digest;
use crate::alerts::report::{Report, Status};

const MAX_SUMMARY: usize = 1024;

pub struct Pager {
    poster: Poster,
    settings: PagerDuty,
    progress: Progress,
}

/// How far the latest message has got, so that a retry does not spend the rate limit on repeats.
#[derive(Default)]
struct Progress {
    message: String,
    settled: usize,
    /// The last event that PagerDuty will never take.
    rejection: Option<Undelivered>,
}

impl Pager {
    pub fn new(settings: &PagerDuty, config: &AlertsConfig) -> Result<Self, String> {
        let poster = Poster::new(&settings.hook, config)?;
        Ok(Self { poster, settings: settings.clone(), progress: Progress::default() })
    }

    pub async fn send(&mut self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        if self.progress.message != message.id {
            self.progress = Progress { message: message.id.clone(), ..Progress::default() };
        }
        for alert in message.alerts.iter().skip(self.progress.settled) {
            let reply = self.poster.post(event(alert, &self.settings), deadline).await?;
            match self.verdict(&reply) {
                Ok(()) => {}
                Err(failure) if failure.fate == Fate::Hopeless => {
                    self.progress.rejection = Some(failure)
                }
                Err(failure) => return Err(failure),
            }
            self.progress.settled += 1;
        }
        self.progress.rejection.take().map_or(Ok(()), Err)
    }

    /// A wrong routing key is a 400 too, and only the text tells it from a bad event.
    fn verdict(&self, reply: &Reply) -> Result<(), Undelivered> {
        let text = String::from_utf8_lossy(&reply.body).to_lowercase().replace('_', " ");
        let blames_key = text.contains("routing key");
        let said = reply.json["errors"][0].as_str().or(reply.json["message"].as_str());
        let said = said.or(blames_key.then_some("the routing key is invalid"));
        let detail = said.map(|said| without_secrets(said, [self.settings.routing_key.expose()]));
        reply.verdict(detail.as_deref()).map_err(|failure| Undelivered {
            fate: if blames_key { Fate::Retry } else { failure.fate },
            ..failure
        })
    }
}

fn event(alert: &Report, settings: &PagerDuty) -> Value {
    let request = alert.request.as_deref();
    let older_guards = || digest(&[&alert.place(), &alert.rule, request.unwrap_or_default()]);
    let mut event = json!({
        "routing_key": settings.routing_key.expose(),
        "dedup_key": format!("herdguard-{}", alert.id.clone().unwrap_or_else(older_guards)),
        "event_action": "resolve",
    });
    if alert.status == Status::Firing {
        event["event_action"] = "trigger".into();
        event["client"] = "herdguard".into();
        event["payload"] = json!({
            "summary": summary(alert),
            "source": alert.upstream,
            "severity": settings.severity.name(),
            "timestamp": alert.started_at,
            "component": alert.place(),
            "class": alert.rule,
            "custom_details": alert,
        });
    }
    event
}

/// PagerDuty passes it on to chats and phones.
fn summary(alert: &Report) -> String {
    let request = alert.request.as_ref().map(|at| format!(" ({at})")).unwrap_or_default();
    let line = format!("{} on {}{request}: {}", alert.rule, alert.place(), alert.summary);
    cut(&inert(&line), MAX_SUMMARY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::report::example;

    #[test]
    fn a_long_summary_is_cut_to_the_limit() {
        let summary = summary(&Report { summary: "é".repeat(5000), ..example("a", 7).1 });
        assert!(summary.starts_with("runaway-loop on a (GET /track/7): é"));
        assert_eq!(summary.chars().count(), MAX_SUMMARY);
    }
}
