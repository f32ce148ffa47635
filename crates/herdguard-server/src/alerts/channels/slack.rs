//! Slack's incoming webhooks, and its Web API, which gives its errors with a 200.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::post::Poster;
use super::{Fate, MAX_CHAT, Message, Undelivered};

/// Slack's other errors are about the token or the channel, which can be mended.
const FAULTS_OF_THE_MESSAGE: [&str; 3] = ["invalid_payload", "msg_too_long", "no_text"];

pub async fn send(
    poster: &Poster,
    message: &Message,
    deadline: Instant,
) -> Result<(), Undelivered> {
    let reply = poster.post(body(message), deadline).await?;
    let code = reply.error_code();
    reply.verdict(code).map_err(|failure| Undelivered {
        fate: code
            .map_or(failure.fate, |code| Fate::hopeless_if(FAULTS_OF_THE_MESSAGE.contains(&code))),
        ..failure
    })
}

fn body(message: &Message) -> Value {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::report::{Report, example};

    #[test]
    fn a_request_cannot_mention_or_link_in_slack() {
        let report = Report { request: Some("GET /<!channel>?a&b".into()), ..example("a", 0).1 };
        let body = body(&Message::new(vec![report]));
        assert!(body["text"].as_str().unwrap().contains("GET /&lt;!channel&gt;?a&amp;b"));
        assert_eq!(body["parse"], "none");
    }
}
