//! `auth`.

use crate::Secret;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::{Fields, Reader};
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "auth",
    place: "in `auth`",
    example: "auth: {token: \"${TOKEN}\"}",
    keys: &[&KEYS],
    types: &["object", "string", "null"],
    ..Section::MAPPING
};

const KEYS: Table<()> = keys! {
    /// What a caller with no token of its own must send. If it is not set, such a caller is let in.
    /// It also opens the admin API, unless `admin_token` is set.
    "token": Shape::Text;
    /// The only token that opens the admin API
    "admin_token": Shape::Text;
};

#[derive(Default)]
pub(super) struct Auth {
    pub token: Option<Secret>,
    pub admin_token: Option<Secret>,
    /// Whether `auth` says who may make calls, even if that is anyone.
    pub covers_callers: bool,
    /// The same for the admin API.
    pub covers_admin: bool,
}

pub(super) fn read(reader: &mut Reader, node: &Node) -> Auth {
    let faults = reader.faults();
    let fields = fields(reader, node);
    let [token, admin_token] =
        ["token", "admin_token"].map(|key| reader.value(fields.get(key)?, secret));
    if let Some(node) =
        fields.get("admin_token").filter(|_| token.is_some() && token == admin_token)
    {
        report_shared_token(reader, node, "`auth.token`");
    }
    // After a mistake here, a second one about the listeners would only mislead.
    let covers_callers = token.is_some() || admin_token.is_none() || reader.faults() > faults;
    Auth { token, admin_token, covers_callers, covers_admin: true }
}

/// The first of `keys` that is written. The others may use variables that are not set.
pub(super) fn first_token(reader: &mut Reader, node: &Node, keys: &[&str]) -> Option<Secret> {
    let fields = fields(reader, node);
    reader.value(keys.iter().find_map(|key| fields.get(key))?, secret)
}

fn fields<'n>(reader: &mut Reader, node: &'n Node) -> Fields<'n> {
    if node.written().is_some() {
        reader.value(node, none);
        return Fields::default();
    }
    let fields = reader.mapping(node, &SECTION);
    if fields.get("admin_token").is_none() {
        reader.require(node, &fields, "token", "\"${TOKEN}\"");
    }
    fields
}

pub(super) fn report_shared_token(reader: &mut Reader, node: &Node, other: &str) {
    let fault = Fault::new("conflict", format!("this token is the same as {other}"));
    reader.report_at(node, fault.help("make a new one, as a token says who is calling"));
}

fn none(text: &str) -> Result<(), Invalid> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(());
    }
    Err(Invalid::new("is not a mapping or `none`")
        .help(format!("write `{}` or `auth: none`", SECTION.example)))
}

pub(super) fn secret(text: &str) -> Result<Secret, Invalid> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(Secret::new(text));
    }
    Err(Invalid::new("cannot be sent in a header").help("use visible ASCII only, with no spaces"))
}
