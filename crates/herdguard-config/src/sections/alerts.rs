//! `alerts`: the channels. Its `rules` are in `alert_rules`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, Uri};
use url::Url;

use super::{Section, tls, usage};
use crate::address::{host_name, upstream_url};
use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::spelling::{Spelled, choice, switch};
use crate::units::{Invalid, parse_count, positive_duration};
use crate::yaml::Node;
use crate::{AlertsConfig, Channel, Email, Hook, Secret, SmtpTls, Telegram};

pub(super) const SECTION: Section = Section {
    place: "in the top-level `alerts`",
    example: "alerts: {slack: \"${SLACK_URL}\"}",
    keys: &[&Channel::KINDS, &["rules", "group_interval", "ca_file"]],
};

const TELEGRAM: Section = Section {
    place: "in `telegram`",
    example: "telegram: {token: \"${BOT_TOKEN}\", chat_id: -1001234567890}",
    keys: &[&["token", "chat_id", "thread_id", "api_url"]],
};

const HOOK: Section = Section {
    place: "in an alert channel",
    example: "webhook: {url: \"${HOOK_URL}\"}",
    keys: &[&["url", "headers"]],
};

const EMAIL: Section = Section {
    place: "in `email`",
    example: "email: {host: smtp.example.com, from: guard@example.com, to: ops@example.com}",
    keys: &[&["host", "port", "tls", "username", "password", "from", "to"]],
};

const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

impl Spelled for SmtpTls {
    const ALL: &'static [Self] = &[Self::StartTls, Self::Implicit, Self::None];

    fn spelling(self) -> &'static str {
        match self {
            Self::StartTls => "starttls",
            Self::Implicit => "implicit",
            Self::None => "none",
        }
    }
}

pub(super) fn read(reader: &mut Reader, fields: &Fields, spool: PathBuf) -> AlertsConfig {
    let given = |key| fields.get(key).filter(|node| !is_off(node));
    let channels = [
        given("telegram").and_then(|node| telegram(reader, node)).map(Channel::Telegram),
        given("slack").and_then(|node| hook(reader, node)).map(Channel::Slack),
        given("webhook").and_then(|node| hook(reader, node)).map(Channel::Webhook),
        given("alertmanager").and_then(|node| hook(reader, node)).map(alertmanager),
        given("email").and_then(|node| email(reader, node)).map(Channel::Email),
    ];
    let channels = channels.into_iter().flatten().collect();
    let mut group_interval = Duration::from_secs(30);
    reader.set(&mut group_interval, fields.get("group_interval"), positive_duration);
    let folder = reader.folder();
    let ca_file = fields.get("ca_file");
    let ca_file = ca_file.and_then(|node| reader.value(node, |text| tls::readable(folder, text)));
    AlertsConfig { channels, group_interval, ca_file, spool, proxy: None }
}

fn is_off(node: &Node) -> bool {
    node.written().is_some_and(|text| switch(text) == Ok(false))
}

fn hook(reader: &mut Reader, node: &Node) -> Option<Hook> {
    if node.written().is_some() {
        return Some(Hook { url: reader.value(node, hook_url)?, headers: HeaderMap::new() });
    }
    let fields = reader.mapping(node, &HOOK);
    let headers = fields.section("headers").map(|node| usage::headers(reader, node));
    let url = reader.require(node, &fields, "url", "\"${HOOK_URL}\"")?;
    Some(Hook { url: reader.value(url, hook_url)?, headers: headers.unwrap_or_default() })
}

fn hook_url(text: &str) -> Result<Url, Invalid> {
    let (start, query) = text.split_once('?').map_or((text, None), |(at, query)| (at, Some(query)));
    let help = "write a full http or https URL; a login goes in `headers`";
    let mut url = upstream_url(start).map_err(|invalid| invalid.help(help))?;
    url.set_query(query);
    match Uri::try_from(url.as_str()) {
        Ok(_) => Ok(url),
        Err(_) => Err(Invalid::new("is not a URL that can be requested").help(help)),
    }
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

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

fn email(reader: &mut Reader, node: &Node) -> Option<Email> {
    let fields = reader.mapping(node, &EMAIL);
    let host = reader.require(node, &fields, "host", "smtp.example.com");
    let host = host.and_then(|node| reader.value(node, smtp_host));
    let port = fields.get("port");
    let port = port.and_then(|node| reader.value(node, |text| parse_count(text, 1..=u16::MAX)));
    let mut tls = if port == Some(465) { SmtpTls::Implicit } else { SmtpTls::StartTls };
    reader.set(&mut tls, fields.get("tls"), choice);
    let port = port.unwrap_or(match tls {
        SmtpTls::StartTls => 587,
        SmtpTls::Implicit => 465,
        SmtpTls::None => 25,
    });
    let login = login(reader, node, &fields);
    if let Some(node) = fields.get("tls").filter(|_| tls == SmtpTls::None && login.is_some()) {
        let fault = Fault::new("conflict", "with `tls: none` the password would go unencrypted");
        reader.report_at(node, fault.help("use `starttls` or `implicit`, or remove the login"));
    }
    let from = reader.require(node, &fields, "from", "guard@example.com");
    let from = from.and_then(|node| reader.value(node, address));
    let to = reader.require(node, &fields, "to", "[ops@example.com]")?;
    let to = reader.some_values(to, "name at least one recipient", address);
    Some(Email { host: host?, port, tls, login, from: from?, to })
}

fn login(reader: &mut Reader, node: &Node, fields: &Fields) -> Option<(Secret, Secret)> {
    fields.get("username").or(fields.get("password"))?;
    let mut part = |key, example| {
        let node = reader.require(node, fields, key, example)?;
        reader.value(node, |text| Ok(Secret::new(text)))
    };
    let username = part("username", "guard@example.com");
    username.zip(part("password", "\"${SMTP_PASSWORD}\""))
}

fn smtp_host(text: &str) -> Result<String, Invalid> {
    if text.parse::<IpAddr>().is_ok() {
        return Ok(text.to_owned());
    }
    host_name(text).map_err(|invalid| invalid.help("write the name alone, and the port in `port`"))
}

fn address(text: &str) -> Result<String, Invalid> {
    let is_atom = |atom: &str| {
        !atom.is_empty() && atom.chars().all(|c| is_word_char(c) || "+=%'".contains(c))
    };
    let is_user = |user: &str| user.len() <= 64 && user.split('.').all(is_atom);
    let parts = text.split_once('@').filter(|(user, _)| is_user(user));
    parts.and_then(|(user, host)| Some(format!("{user}@{}", host_name(host).ok()?))).ok_or_else(
        || {
            Invalid::new("is not an email address")
                .help("write the address alone, such as `ops@example.com`, and several as a list")
        },
    )
}
