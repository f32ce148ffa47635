//! `auth`.

use crate::Secret;
use crate::key::{Section, Shape};
use crate::reader::Reader;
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
    /// The token that callers and operators must send
    "token": Shape::Text;
};

pub(super) fn token(reader: &mut Reader, node: &Node) -> Option<Secret> {
    if node.written().is_some() {
        reader.value(node, none);
        return None;
    }
    let fields = reader.mapping(node, &SECTION);
    let token = reader.require(node, &fields, "token", "\"${TOKEN}\"")?;
    reader.value(token, secret)
}

fn none(text: &str) -> Result<(), Invalid> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(());
    }
    Err(Invalid::new("is not a mapping or `none`")
        .help(format!("write `{}` or `auth: none`", SECTION.example)))
}

fn secret(text: &str) -> Result<Secret, Invalid> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(Secret::new(text));
    }
    Err(Invalid::new("cannot be sent in a header").help("use visible ASCII only, with no spaces"))
}
