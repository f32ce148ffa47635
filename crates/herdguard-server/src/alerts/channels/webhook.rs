//! Any receiver of JSON, in the guard's own form or in that of a template.

use herdguard_config::{AlertsConfig, BodyTemplate, Webhook};
use herdguard_core::Outcome;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::post::Poster;
use super::{Fate, MAX_TEXT, Message, Undelivered};
use crate::alerts::report::Status;

pub struct Receiver {
    poster: Poster,
    template: Option<BodyTemplate>,
}

impl Receiver {
    pub fn new(settings: &Webhook, config: &AlertsConfig) -> Result<Self, String> {
        Ok(Self {
            poster: Poster::new(&settings.hook, config)?,
            template: settings.template.clone(),
        })
    }

    /// If the template fails, the usual body is better than silence, but it is still a failure.
    pub async fn send(&self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        let rendered = self.template.as_ref().map(|template| template.render(&variables(message)));
        let body = match &rendered {
            Some(Ok(body)) => body.clone(),
            _ => usual_body(message).to_string(),
        };
        let reply = self.poster.post(body, deadline).await?;
        let verdict = reply.verdict(reply.error_code());
        let Some(Err(problem)) = rendered else { return verdict };
        let why = format!("its template {problem}, so the usual body was sent");
        Err(match verdict {
            Ok(()) => Undelivered { outcome: Outcome::status(400), why, fate: Fate::Hopeless },
            Err(failure) => Undelivered { why: format!("{why}; {}", failure.why), ..failure },
        })
    }
}

fn usual_body(message: &Message) -> Value {
    json!({"id": message.id, "text": message.text(MAX_TEXT), "alerts": message.alerts})
}

fn variables(message: &Message) -> Value {
    let is_firing = message.alerts.iter().any(|alert| alert.status == Status::Firing);
    let mut variables = usual_body(message);
    variables["status"] = json!(if is_firing { Status::Firing } else { Status::Resolved });
    variables["title"] = message.title().into();
    variables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::report::example;

    #[test]
    fn a_template_is_checked_against_the_fields_that_it_will_be_given() {
        let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let real = variables(&Message::new(vec![example("a", 0).1]));
        let [sample, ..] = BodyTemplate::samples();
        assert_eq!(keys(&sample), keys(&real));
        assert_eq!(keys(&sample["alerts"][0]), keys(&real["alerts"][0]));
    }
}
