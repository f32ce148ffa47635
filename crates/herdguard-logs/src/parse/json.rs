//! Reads a JSON object's fields as they stream past, at any depth, without building it.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::names::Role;
use super::{Format, Parser};
use crate::charge;

impl Parser {
    pub(super) fn object(&mut self, text: &str) {
        self.line.format = Format::Json;
        let mut reader = serde_json::Deserializer::from_str(text);
        // A line that was cut short still gives the fields before the cut.
        let _ = Field { parser: self, name: "", role: Role::Other }.deserialize(&mut reader);
        if self.line.has_charge && self.line.from_guard && self.line.charge.is_empty() {
            charge::pack(text, &mut self.line.charge);
        }
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Field<'a> {
    parser: &'a mut Parser,
    name: &'a str,
    role: Role,
}

impl Field<'_> {
    fn duration<E>(self, value: f64, unit_ms: u16) -> Result<(), E> {
        self.parser.line.set_duration(Some(value * f64::from(unit_ms)));
        self.parser.line.has_pairs = true;
        Ok(())
    }

    /// `text` is called only if the value matters, as most numbers are measurements.
    fn scalar<'t, E>(self, text: impl FnOnce() -> &'t str) -> Result<(), E> {
        match self.role {
            Role::Noise => self.parser.line.has_pairs = true,
            role => self.parser.field(self.name, role, text(), 0),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Field<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.parser.line.failure |= self.role == Role::Error;
        // What is within `trace` or `auth` is as much noise as they are.
        if self.role == Role::Noise
            && self.name != "req"
            && !self.parser.names.leads_through(self.name)
        {
            return IgnoredAny.visit_map(map).map(drop);
        }
        while let Some(Name(name)) = map.next_key()? {
            let role = match (self.role, &*name) {
                // `req.id`, `event.id`, `host.name`, `level.name` and `url.full`.
                (Role::Noise | Role::Message, "id") => Role::Noise,
                (Role::Source(_), "id" | "name")
                | (Role::Level, "name")
                | (Role::Target, "full" | "original") => self.role,
                _ => self.parser.names.meaning(&name).role,
            };
            let role = self.parser.names.by_path(self.name, &name).unwrap_or(role);
            map.next_value_seed(Field { parser: self.parser, name: &name, role })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(list).map(drop)
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        match self.role {
            Role::Wrapped => {
                self.parser.line.format = Format::Text;
                value.clone_into(&mut self.parser.line.wrapped);
            }
            // Docker's wrapper has it on every line, so it does not make one a call.
            _ if self.name == "stream" => {}
            role => self.parser.field(self.name, role, value, 0),
        }
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.scalar(|| if value { "true" } else { "false" })
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        let digits = &mut itoa::Buffer::new();
        self.scalar(move || digits.format(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        if let Role::Duration { unit_ms } = self.role {
            return self.duration(value as f64, unit_ms.unwrap_or(1));
        }
        let digits = &mut itoa::Buffer::new();
        self.scalar(move || digits.format(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        if let Role::Duration { unit_ms } = self.role {
            return self.duration(value, unit_ms.unwrap_or(1000));
        }
        let mut buffer = [0; 32];
        let buffer = &mut buffer;
        self.scalar(move || {
            let mut free = &mut buffer[..];
            let length = write!(free, "{value}").map_or(0, |()| 32 - free.len());
            str::from_utf8(&buffer[..length]).unwrap_or_default()
        })
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
