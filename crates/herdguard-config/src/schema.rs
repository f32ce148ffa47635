//! The configuration's JSON Schema, written from the tables of keys with one line to a key.

use serde_json::Value;

use crate::key::{Key, Keys, Section, Shape};
use crate::sections::{ROOT, SCHEMA_ORDER};

const HEAD: &str = r#"{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "herdguard configuration",
  "description": "Keys and the shape of values. `herdguard check` also checks units, ranges and conflicts.",
"#;

/// The definitions of the shapes that are not sections, and the end of the schema.
const TAIL: &str = r##"    "headers": {"description": "Names and values to send; they are never printed", "type": ["object", "null"], "additionalProperties": {"$ref": "#/$defs/text"}},
    "text": {"type": ["string", "number", "boolean"]},
    "number": {"type": ["number", "string"]},
    "list": {"anyOf": [{"$ref": "#/$defs/text"}, {"type": "array", "items": {"$ref": "#/$defs/text"}}]},
    "duration": {"anyOf": [{"type": "string"}, {"const": 0}]},
    "percentage": {"anyOf": [{"type": "string"}, {"const": 0}]},
    "respelled": {"$comment": "A word may come from a variable, be in any letter case, and have `_` for `-`.", "type": "string", "pattern": "[$A-Z_]"}
  }
}
"##;

pub fn schema() -> String {
    let mut sections = Vec::new();
    for section in SCHEMA_ORDER {
        add_unlisted_children(section, &mut sections);
        sections.push(section);
    }
    add_unlisted_children(ROOT, &mut sections);

    let mut text = format!("{HEAD}{},\n  \"$defs\": {{\n", members(ROOT, "  "));
    for section in sections {
        text += &format!("    \"{}\": {{\n{}\n    }},\n", section.name, members(section, "      "));
    }
    text + TAIL
}

/// Adds the sections under `parent` that `SCHEMA_ORDER` does not place.
fn add_unlisted_children(parent: &Section, sections: &mut Vec<&'static Section>) {
    for key in parent.keys.keys() {
        if let Shape::Section(child) | Shape::Sections(child) | Shape::Named(child) = (key.shape)()
            && SCHEMA_ORDER.iter().chain(&*sections).all(|known| known.name != child.name)
        {
            add_unlisted_children(child, sections);
            sections.push(child);
        }
    }
}

/// The members of the JSON object that describes `section`.
fn members(section: &Section, indent: &str) -> String {
    let mut keys = section.keys.keys();
    let position = |key: &Key| section.listed_first.iter().position(|name| *name == key.name);
    keys.sort_by_key(|key| position(key).unwrap_or(usize::MAX));

    let mut members = vec![
        format!(r#""type": {}"#, array(section.types)),
        r#""additionalProperties": false"#.to_owned(),
    ];
    if !section.required.is_empty() {
        members.push(format!(r#""required": {}"#, array(section.required)));
    }
    let lines: Vec<_> = keys.iter().map(|key| format!("\n{indent}  {}", property(key))).collect();
    let end = if lines.is_empty() { String::new() } else { format!("\n{indent}") };
    members.push(format!(r#""properties": {{{}{end}}}"#, lines.join(",")));
    format!("{indent}{}", members.join(&format!(",\n{indent}")))
}

fn property(key: &Key) -> String {
    let mut members = vec![constraint((key.shape)())];
    if !key.description.is_empty() {
        // A reference reads best ahead of the description, and anything longer after it.
        let at = usize::from(members.iter().any(|member| member.starts_with(r#""$ref""#)));
        members.insert(at, format!(r#""description": {}"#, Value::from(key.description)));
    }
    if !key.default.is_empty() {
        members.push(format!(r#""default": {}"#, key.default));
    }
    format!(r#""{}": {{{}}}"#, key.name, members.join(", "))
}

fn constraint(shape: Shape) -> String {
    match shape {
        Shape::Text => reference("text"),
        Shape::Number => reference("number"),
        Shape::Duration => reference("duration"),
        Shape::Percentage => reference("percentage"),
        Shape::List => reference("list"),
        Shape::Headers => reference("headers"),
        Shape::Section(section) => reference(section.name),
        Shape::Types(types) => format!(r#""type": {}"#, array(types)),
        Shape::Choice(words) => {
            format!(r#""anyOf": [{{"enum": {}}}, {{{}}}]"#, array(&words), reference("respelled"))
        }
        Shape::Sections(section) => {
            let one = reference(section.name);
            format!(r#""anyOf": [{{{one}}}, {{"type": "array", "items": {{{one}}}}}]"#)
        }
        Shape::Named(section) => {
            let each = reference(section.name);
            format!(r#""type": ["object", "null"], "additionalProperties": {{{each}}}"#)
        }
    }
}

fn reference(name: &str) -> String {
    format!(r##""$ref": "#/$defs/{name}""##)
}

fn array(words: &[&str]) -> String {
    format!(r#"["{}"]"#, words.join(r#"", ""#))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schema_is_json_and_defines_all_that_it_refers_to() {
        let text = super::schema();
        let schema: serde_json::Value = serde_json::from_str(&text).unwrap();
        for after in text.split("#/$defs/").skip(1) {
            let name = after.split('"').next().unwrap();
            assert!(schema["$defs"].get(name).is_some(), "{name}");
        }
    }
}
