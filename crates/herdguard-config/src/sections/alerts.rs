//! `alerts`: the channels. Its `rules` are in `alert_rules`.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;
use url::Url;

use super::{alert_rules, email, headers, pagerduty, tls};
use crate::address::{hook_url, is_word_char};
use crate::key::{Section, Shape};
use crate::kind::duration;
use crate::reader::{Fields, Reader};
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_count, positive_duration};
use crate::yaml::Node;
use crate::{AlertsConfig, BodyTemplate, Channel, Hook, Telegram, Webhook};

pub(super) const SECTION: Section = Section {
    name: "alerts",
    place: "in the top-level `alerts`",
    example: "alerts: {slack: \"${SLACK_URL}\"}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

const KEYS: Table<AlertsConfig> = keys! {
    /// A Telegram chat
    "telegram": Shape::Section(&TELEGRAM);
    /// A Slack webhook
    "slack": Shape::Section(&HOOK);
    /// A Discord webhook
    "discord": Shape::Section(&HOOK);
    /// A PagerDuty service, through the Events API v2
    "pagerduty": Shape::Section(&pagerduty::SECTION);
    /// Any receiver of JSON
    "webhook": Shape::Section(&WEBHOOK);
    /// A Prometheus Alertmanager
    "alertmanager": Shape::Section(&HOOK);
    /// Mail through an SMTP server
    "email": Shape::Section(&email::SECTION);
    /// The detectors' thresholds
    "rules": Shape::Section(&alert_rules::SECTION);
    /// How long alerts are gathered into one message
    group_interval: duration(positive_duration), default "30s";
    /// PEM certificates that the channels trust as well as the system's
    "ca_file": Shape::Text;
};

pub(super) const TELEGRAM: Section = Section {
    name: "telegram",
    place: "in `telegram`",
    example: "telegram: {token: \"${BOT_TOKEN}\", chat_id: -1001234567890}",
    keys: &[&TELEGRAM_KEYS],
    required: &["token", "chat_id"],
    ..Section::MAPPING_OR_VALUE
};

const TELEGRAM_KEYS: Table<()> = keys! {
    /// The bot's token, from BotFather
    "token": Shape::Text;
    /// The chat's number, or "@name"
    "chat_id": Shape::Text;
    /// A forum topic
    "thread_id": Shape::Number;
    /// Another Bot API server
    "api_url": Shape::Text;
};

pub(super) const HOOK: Section = Section {
    name: "hook",
    place: "in an alert channel",
    example: "slack: {url: \"${HOOK_URL}\"}",
    keys: &[&HOOK_KEYS],
    required: &["url"],
    ..Section::MAPPING_OR_VALUE
};

const HOOK_KEYS: Table<()> = keys! {
    /// An http or https URL
    "url": Shape::Text;
    "headers": Shape::Headers;
};

pub(super) const WEBHOOK: Section = Section {
    name: "webhook",
    place: "in `webhook`",
    example: "webhook: {url: \"${HOOK_URL}\"}",
    keys: &[&HOOK_KEYS, &WEBHOOK_KEYS],
    ..HOOK
};

const WEBHOOK_KEYS: Table<()> = keys! {
    /// A Jinja template that makes the JSON body
    "template": Shape::Text;
};

const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

pub(super) fn read(reader: &mut Reader, fields: &Fields, spool: PathBuf) -> AlertsConfig {
    let given = |key| fields.get(key).filter(|node| !is_off(node));
    let channels = [
        given("telegram").and_then(|node| telegram(reader, node)).map(Channel::Telegram),
        given("slack").and_then(|node| hook(reader, node)).map(Channel::Slack),
        given("discord").and_then(|node| hook(reader, node)).map(Channel::Discord),
        given("pagerduty").and_then(|node| pagerduty::read(reader, node)).map(Channel::PagerDuty),
        given("webhook").and_then(|node| webhook(reader, node)).map(Channel::Webhook),
        given("alertmanager").and_then(|node| hook(reader, node)).map(alertmanager),
        given("email").and_then(|node| email::read(reader, node)).map(Channel::Email),
    ];
    let channels = channels.into_iter().flatten().collect();
    let mut alerts = AlertsConfig {
        channels,
        group_interval: Duration::ZERO,
        ca_file: None,
        spool,
        proxy: None,
    };
    KEYS.set_defaults(&mut alerts, reader);
    KEYS.read(&mut alerts, reader, fields);
    let folder = reader.folder();
    reader.set(&mut alerts.ca_file, fields.get("ca_file"), |text| {
        tls::readable(folder, text).map(Some)
    });
    alerts
}

fn is_off(node: &Node) -> bool {
    node.written().is_some_and(|text| switch(text) == Ok(false))
}

fn hook(reader: &mut Reader, node: &Node) -> Option<Hook> {
    if node.written().is_some() {
        return Some(Hook { url: reader.value(node, hook_url)?, headers: HeaderMap::new() });
    }
    let fields = reader.mapping(node, &HOOK);
    hook_in(reader, node, &fields)
}

fn webhook(reader: &mut Reader, node: &Node) -> Option<Webhook> {
    if node.written().is_some() {
        return Some(Webhook { hook: hook(reader, node)?, template: None });
    }
    let fields = reader.mapping(node, &WEBHOOK);
    let template = fields.get("template").and_then(|node| reader.value(node, BodyTemplate::parse));
    Some(Webhook { hook: hook_in(reader, node, &fields)?, template })
}

fn hook_in(reader: &mut Reader, node: &Node, fields: &Fields) -> Option<Hook> {
    let headers = fields.section("headers").map(|node| headers::read(reader, node));
    let url = reader.require(node, fields, "url", "\"${HOOK_URL}\"")?;
    Some(Hook { url: reader.value(url, hook_url)?, headers: headers.unwrap_or_default() })
}

fn alertmanager(mut hook: Hook) -> Channel {
    let base = hook.url.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH);
    hook.url.set_path(&format!("{base}{ALERTMANAGER_PATH}"));
    Channel::Alertmanager(hook)
}

fn telegram(reader: &mut Reader, node: &Node) -> Option<Telegram> {
    let fields = reader.mapping(node, &TELEGRAM);
    let token = reader.require(node, &fields, "token", "\"${BOT_TOKEN}\"");
    let token = token.and_then(|node| reader.value(node, bot_token));
    let chat_id = reader.require(node, &fields, "chat_id", "-1001234567890");
    let chat_id = chat_id.and_then(|node| reader.value(node, chat));
    let topic = |text: &str| parse_count(text, 1..=u32::MAX);
    let thread_id = fields.get("thread_id").and_then(|node| reader.value(node, topic));
    let mut url = match fields.get("api_url") {
        Some(node) => reader.value(node, hook_url)?,
        None => Url::parse("https://api.telegram.org").ok()?,
    };
    url.set_path(&format!("{}/bot{}/sendMessage", url.path().trim_end_matches('/'), token?));
    Some(Telegram { hook: Hook { url, headers: HeaderMap::new() }, chat_id: chat_id?, thread_id })
}

fn bot_token(text: &str) -> Result<String, Invalid> {
    let is_key = |key: &str| !key.is_empty() && key.chars().all(is_word_char);
    match text.split_once(':') {
        Some((bot, key)) if bot.parse::<u64>().is_ok() && is_key(key) => Ok(text.to_owned()),
        _ => Err(Invalid::new("is not a bot's token")
            .help("copy it from BotFather: digits, a colon and a key, with no `bot` in front")),
    }
}

fn chat(text: &str) -> Result<String, Invalid> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(is_word_char);
    if text.parse::<i64>().is_ok() || text.strip_prefix('@').is_some_and(is_name) {
        return Ok(text.to_owned());
    }
    Err(Invalid::new("is not a chat").help("write its number, or `\"@name\"` for a public one"))
}
