//! One attempt to hand a message to a channel, in the form that it wants.

mod alertmanager;
mod discord;
mod email;
mod pagerduty;
mod post;
mod slack;
mod telegram;
mod webhook;

use herdguard_config::{AlertsConfig, Channel};
use herdguard_core::{Fault, Outcome};
use tokio::time::{Instant, timeout_at};

pub use self::alertmanager::RESEND_EVERY;
use self::discord::Discord;
use self::email::Mailer;
use self::pagerduty::Pager;
use self::post::Poster;
use self::telegram::Bot;
use self::webhook::Receiver;
use super::message::Message;

/// Under Telegram's limit of 4,096, and about what Slack shows without splitting it.
const MAX_CHAT: usize = 4000;
const MAX_TEXT: usize = 30_000;

pub enum Transport {
    Telegram(Bot),
    Slack(Poster),
    Discord(Discord),
    PagerDuty(Box<Pager>),
    Webhook(Receiver),
    Alertmanager(Poster),
    Email(Mailer),
}

pub struct Undelivered {
    pub outcome: Outcome,
    /// Holds no secret.
    pub why: String,
    pub fate: Fate,
}

/// What is to become of a message that was not delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Retry,
    /// The fault may be this message's own, so those behind it are tried too.
    Doubtful,
    /// Another try cannot help, and it would hold up those behind it for ever.
    Hopeless,
}

impl Fate {
    fn hopeless_if(is_hopeless: bool) -> Self {
        if is_hopeless { Self::Hopeless } else { Self::Retry }
    }
}

impl Undelivered {
    fn fault(fault: Fault, why: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed(fault), why: why.into(), fate: Fate::Retry }
    }
}

impl Transport {
    pub fn new(channel: &Channel, config: &AlertsConfig) -> Result<Self, String> {
        let ca_file = config.ca_file.as_deref();
        Ok(match channel {
            Channel::Telegram(bot) => Self::Telegram(Bot::new(bot, config)?),
            Channel::Slack(hook) => Self::Slack(Poster::new(hook, config)?),
            Channel::Discord(hook) => Self::Discord(Discord::new(hook, config)?),
            Channel::PagerDuty(service) => Self::PagerDuty(Pager::new(service, config)?.into()),
            Channel::Webhook(webhook) => Self::Webhook(Receiver::new(webhook, config)?),
            Channel::Alertmanager(hook) => Self::Alertmanager(Poster::new(hook, config)?),
            Channel::Email(email) => Self::Email(Mailer::new(email, ca_file)?),
        })
    }

    pub async fn send(&mut self, message: &Message, deadline: Instant) -> Result<(), Undelivered> {
        let attempt = async {
            match self {
                Self::Telegram(bot) => bot.send(message, deadline).await,
                Self::Slack(poster) => slack::send(poster, message, deadline).await,
                Self::Discord(discord) => discord.send(message, deadline).await,
                Self::PagerDuty(pager) => pager.send(message, deadline).await,
                Self::Webhook(receiver) => receiver.send(message, deadline).await,
                Self::Alertmanager(poster) => {
                    poster.post(alertmanager::body(message), deadline).await?.verdict(None)
                }
                Self::Email(mailer) => mailer.send(message).await,
            }
        };
        let late = |_| Undelivered::fault(Fault::Timeout, "it did not answer in time");
        timeout_at(deadline, attempt).await.map_err(late)?
    }
}
