//! Telegram's `sendMessage`. With no `parse_mode`, nothing in the text is markup.

use std::time::Duration;

use herdguard_config::{AlertsConfig, Telegram};
use herdguard_core::redact::without_secrets;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::warn;

use super::post::{Poster, Reply};
use super::{Fate, MAX_CHAT, Message, Undelivered};
use crate::alerts::message::may_quote_a_caller;

pub struct Bot {
    poster: Poster,
    chat: Value,
    thread: Option<u32>,
    /// The secret part of the token.
    key: String,
}

impl Bot {
    pub fn new(settings: &Telegram, config: &AlertsConfig) -> Result<Self, String> {
        let Telegram { hook, chat_id, thread_id } = settings;
        let chat = chat_id.parse::<i64>().map_or_else(|_| json!(chat_id), |id| json!(id));
        let key = hook.url.path().trim_end_matches("/sendMessage").rsplit(':').next();
        let key = key.unwrap_or_default().to_owned();
        Ok(Self { poster: Poster::new(hook, config)?, chat, thread: *thread_id, key })
    }

    pub async fn send(&mut self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        let mut reply = self.post(message, deadline).await?;
        if let Some(moved) = reply.json["parameters"]["migrate_to_chat_id"].as_i64() {
            warn!("alerts: the Telegram group is now a supergroup; set its `chat_id` to {moved}");
            self.chat = moved.into();
            reply = self.post(message, deadline).await?;
        }
        reply.wait = reply.json["parameters"]["retry_after"].as_u64().map(Duration::from_secs);
        let detail =
            reply.json["description"].as_str().map(|text| without_secrets(text, [&*self.key]));
        // The text is plain and short, so a 400 is about the chat or topic, which can be mended.
        reply
            .verdict(detail.as_deref())
            .map_err(|failure| Undelivered { fate: Fate::Retry, ..failure })
    }

    async fn post(&self, message: &Message, deadline: Instant) -> Result<Reply, Undelivered> {
        let (text, preview) = (message.text(MAX_CHAT), json!({"is_disabled": true}));
        let mut body = json!({"chat_id": self.chat, "text": text, "link_preview_options": preview});
        let entities = as_code(&text);
        if !entities.is_empty() {
            body["entities"] = entities.into();
        }
        if let Some(thread) = self.thread {
            body["message_thread_id"] = thread.into();
        }
        self.poster.post(body, deadline).await
    }
}

/// Telegram makes links of URLs and `/commands` in plain text, but not within code. It counts in
/// UTF-16 units.
fn as_code(text: &str) -> Vec<Value> {
    let (mut entities, mut start) = (Vec::new(), 0);
    for line in text.split('\n') {
        let (end, unindented) = (start + line.encode_utf16().count(), line.trim_start());
        if may_quote_a_caller(line) {
            let length = unindented.encode_utf16().count();
            entities.push(json!({"type": "code", "offset": end - length, "length": length}));
        }
        start = end + 1;
    }
    entities
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_line_is_marked_as_code_in_utf16_units() {
        let entities = as_code("[herdguard] 🚚\n\n  Caller: 🚚 /start\nWhat to do: wait");
        assert_eq!(entities, [json!({"type": "code", "offset": 18, "length": 17})]);
    }
}
