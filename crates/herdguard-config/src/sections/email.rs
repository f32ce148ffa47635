//! `alerts.email`.

use std::net::IpAddr;

use crate::address::{host_name, is_word_char};
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::choice;
use crate::reader::{Fields, Reader};
use crate::spelling::{Spelled, parse_choice};
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_count};
use crate::yaml::Node;
use crate::{Email, Secret, SmtpTls};

pub(super) const SECTION: Section = Section {
    name: "email",
    place: "in `email`",
    example: "email: {host: smtp.example.com, from: guard@example.com, to: ops@example.com}",
    keys: &[&KEYS],
    required: &["host", "from", "to"],
    ..Section::MAPPING_OR_VALUE
};

const KEYS: Table<()> = keys! {
    /// The SMTP server
    "host": Shape::Text;
    /// 587, 465 or 25 by default, according to `tls`
    "port": Shape::Number;
    /// How the connection is encrypted: `implicit` by default on port 465, and otherwise `starttls`
    "tls": choice::<SmtpTls>().shape;
    /// The login
    "username": Shape::Text;
    /// The login's password
    "password": Shape::Text;
    /// A bare address
    "from": Shape::Text;
    /// A bare address, or a list
    "to": Shape::List;
};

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

pub(super) fn read(reader: &mut Reader, node: &Node) -> Option<Email> {
    let fields = reader.mapping(node, &SECTION);
    let host = reader.require(node, &fields, "host", "smtp.example.com");
    let host = host.and_then(|node| reader.value(node, smtp_host));
    let port = fields.get("port");
    let port = port.and_then(|node| reader.value(node, |text| parse_count(text, 1..=u16::MAX)));
    let mut tls = if port == Some(465) { SmtpTls::Implicit } else { SmtpTls::StartTls };
    reader.set(&mut tls, fields.get("tls"), parse_choice);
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
