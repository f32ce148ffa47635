//! Telegram's `sendMessage`. With no `parse_mode`, nothing in the text is markup.

use std::time::Duration;

use herdguard_config::{AlertsConfig, Telegram};
use herdguard_core::redact::without_secrets;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::warn;

use super::Undelivered;
use super::post::{Poster, Reply};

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

    pub async fn send(&mut self, text: &str, deadline: Instant) -> Result<(), Undelivered> {
        let (mut reply, mut said) = self.post(text, deadline).await?;
        if let Some(moved) = said["parameters"]["migrate_to_chat_id"].as_i64() {
            warn!("alerts: the Telegram group is now a supergroup; set its `chat_id` to {moved}");
            self.chat = moved.into();
            (reply, said) = self.post(text, deadline).await?;
        }
        reply.wait = said["parameters"]["retry_after"].as_u64().map(Duration::from_secs);
        let detail = said["description"].as_str().map(|text| without_secrets(text, [&*self.key]));
        // The text is plain and short, so a 400 is about the chat or topic, which can be mended.
        reply
            .verdict(detail.as_deref())
            .map_err(|failure| Undelivered { hopeless: false, ..failure })
    }

    async fn post(&self, text: &str, deadline: Instant) -> Result<(Reply, Value), Undelivered> {
        let preview = json!({"is_disabled": true});
        let mut body = json!({"chat_id": self.chat, "text": text, "link_preview_options": preview});
        if let Some(thread) = self.thread {
            body["message_thread_id"] = thread.into();
        }
        let reply = self.poster.post(&body, deadline).await?;
        let said = serde_json::from_slice(&reply.body).unwrap_or_default();
        Ok((reply, said))
    }
}
