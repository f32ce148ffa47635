//! Discord's Execute Webhook.

use std::time::Duration;

use herdguard_config::{AlertsConfig, Hook};
use herdguard_core::redact::without_secrets;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::post::Poster;
use super::{Fate, Message, Undelivered};

const MAX_CONTENT: usize = 2000;
const FENCE: &str = "```";
const SUPPRESS_EMBEDS: u32 = 1 << 2;

/// The codes for a message that AutoMod or the filter of harmful links has blocked. The text is plain
/// and short, so any other 400 is about the webhook or its thread, which can be mended.
const BLOCKED: [u64; 2] = [200_000, 240_000];

pub struct Discord {
    poster: Poster,
    token: String,
}

impl Discord {
    pub fn new(hook: &Hook, config: &AlertsConfig) -> Result<Self, String> {
        let mut hook = hook.clone();
        // Without `wait`, Discord reports no error for a message that it has not saved.
        if !hook.url.query_pairs().any(|(name, _)| name == "wait") {
            hook.url.query_pairs_mut().append_pair("wait", "true");
        }
        let token = hook.url.path().rsplit('/').find(|segment| !segment.is_empty());
        Ok(Self { token: token.unwrap_or("/").to_owned(), poster: Poster::new(&hook, config)? })
    }

    pub async fn send(&self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        let mut reply = self.poster.post(body(message), deadline).await?;
        // Old versions of the API give this field in milliseconds, so the header comes first.
        let seconds = reply.json["retry_after"].as_f64().filter(|_| !reply.has_retry_after());
        reply.wait = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let detail = reply.json["message"].as_str().map(|it| without_secrets(it, [&*self.token]));
        let hopeless = reply.json["code"].as_u64().is_some_and(|code| BLOCKED.contains(&code));
        reply
            .verdict(detail.as_deref())
            .map_err(|failure| Undelivered { fate: Fate::hopeless_if(hopeless), ..failure })
    }
}

/// Nothing within a code block is markup, a link or a mention, and only backticks can end one.
fn body(message: &Message) -> Value {
    let text = message.text(MAX_CONTENT - 2 * (FENCE.len() + 1)).replace('`', "'");
    json!({
        "content": format!("{FENCE}\n{text}\n{FENCE}"),
        "allowed_mentions": {"parse": []},
        "flags": SUPPRESS_EMBEDS,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::report::{Report, example};

    #[test]
    fn the_longest_text_fits_and_stays_within_its_code_block() {
        let report = Report { summary: "```🚚".repeat(5000), ..example("a", 0).1 };
        let body = body(&Message::new(vec![report]));
        let content = body["content"].as_str().unwrap();
        assert!((1999..=2000).contains(&content.encode_utf16().count()));
        assert!(content.starts_with("```\n") && content.ends_with("…\n```"));
        assert_eq!(content.matches('`').count(), 6);
    }
}
