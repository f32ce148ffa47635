//! JSON documents: an array of records, an object that holds one as HAR does, or records that
//! are each spread over several lines. They are streamed, so only one record is in memory.

use std::fmt;
use std::io::{self, Read};

use herdguard_core::redact;
use memchr::memmem;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Records, Summary, push_name, push_string};
use crate::read::blocks::{BLOCK, MAX_LINE};

/// The names under which exports keep their records.
const LISTS: [&str; 13] = [
    "entries",
    "events",
    "logEvents",
    "records",
    "Records",
    "logs",
    "hits",
    "data",
    "items",
    "results",
    "result",
    "requests",
    "value",
];

/// A shorter list under another name is part of a record.
const MANY_RECORDS: u64 = 10;

/// The rest of a HAR entry has URLs, ids and waits that are not those of its call.
const HAR_FIELDS: [&str; 8] =
    ["startedDateTime", "time", "request", "response", "method", "url", "status", "_error"];

pub(super) fn is_one(start: &[u8], first_has_time: bool) -> bool {
    let text = start.trim_ascii_start();
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    let line = text.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    // A line that is cut short, or has a comma after it, may still be one of JSON lines.
    let is_one_of_many =
        !line.ends_with(b"[") && text[line.len()..].trim_ascii_start().starts_with(b"{");
    let names_list = |name: &&str| memmem::find(line, format!("\"{name}\":").as_bytes()).is_some();
    match [marks.next(), marks.next(), marks.next()] {
        [Some(b'['), Some(b'{'), Some(b'"')] => true,
        [Some(b'{'), Some(b'"'), _] => {
            (matches!(line.trim_ascii_end(), [.., b'{' | b'[' | b',']) && !is_one_of_many)
                || line.starts_with(b"{\"log\":{")
                || (line.len() == text.trim_ascii_end().len()
                    && (memmem::find(line, b"[{").is_some() || LISTS.iter().any(names_list)))
                || (!first_has_time && (line.len() > BLOCK / 2 || LISTS.iter().any(names_list)))
        }
        _ => false,
    }
}

pub(super) fn read(bytes: impl Read, out: &mut Records<'_, '_>) -> io::Result<Summary> {
    let mut copier = Copier {
        out,
        json: Vec::new(),
        records: 0,
        is_har: false,
        passed_over: (0, String::new()),
        failure: None,
    };
    let mut reader = serde_json::Deserializer::from_reader(bytes);
    let mut damage = None;
    // `end` fails for as long as another value follows.
    while damage.is_none() && reader.end().is_err() {
        let value = Value { copier: &mut copier, name: "", within: Within::Nothing };
        match value.deserialize(&mut reader) {
            Ok(()) => {}
            Err(error) if error.is_io() => return Err(error.into()),
            Err(error) => damage = Some(format!("was read only as far as a fault: {error}")),
        }
    }
    let (objects, name) = &copier.passed_over;
    if damage.is_none() && *objects >= MANY_RECORDS && *objects > copier.records {
        damage = Some(format!(
            "has a list of {objects} objects under `{}` that was not read; if they are the calls, give that list alone",
            redact::log_value(name)
        ));
    }
    let format = if copier.is_har { "har" } else { "json" };
    copier.failure.map_or(Ok(Summary { format, damage }), Err)
}

struct Copier<'a, 'b, 'c> {
    out: &'a mut Records<'b, 'c>,
    json: Vec<u8>,
    records: u64,
    is_har: bool,
    /// The length and the name of the longest outer list of objects that was not taken for records.
    passed_over: (u64, String),
    failure: Option<io::Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Nothing,
    /// An outermost object, which is a record unless it turns out to hold them.
    Outer,
    List,
    Record,
}

struct Value<'v, 'a, 'b, 'c> {
    copier: &'v mut Copier<'a, 'b, 'c>,
    /// The name of the field that holds it.
    name: &'v str,
    within: Within,
}

impl Value<'_, '_, '_, '_> {
    fn plain<E>(self, value: impl fmt::Display) -> Result<(), E> {
        self.copier.json.extend_from_slice(value.to_string().as_bytes());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_, '_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        if matches!(self.within, Within::Nothing | Within::List) {
            self.copier.json.clear();
        }
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_, '_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { copier, name: own_name, within } = self;
        let (line, records) = (copier.out.place.newlines.get() + 1, copier.records);
        let is_outer = matches!(within, Within::Nothing | Within::Outer);
        copier.json.push(b'{');
        while let Some(name) = map.next_key::<String>()? {
            copier.is_har |= is_outer && own_name == "log" && name == "entries";
            let is_wanted = is_outer || !copier.is_har || HAR_FIELDS.contains(&&*name);
            if !is_wanted || copier.json.len() > MAX_LINE {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            push_name(&mut copier.json, &name);
            let within = if is_outer { Within::Outer } else { Within::Record };
            map.next_value_seed(Value { copier, name: &name, within })?;
        }
        copier.json.push(b'}');
        if within == Within::List || (within == Within::Nothing && copier.records == records) {
            copier.records += 1;
            if let Err(failure) = copier.out.push(&copier.json, line) {
                copier.failure = Some(failure);
                return Err(de::Error::custom("stopped"));
            }
            copier.json.clear();
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self { copier, name, within } = self;
        if within == Within::Nothing || (within == Within::Outer && LISTS.contains(&name)) {
            let outer = std::mem::take(&mut copier.json);
            while list.next_element_seed(Value { copier, name, within: Within::List })?.is_some() {}
            copier.json = outer;
        } else if within == Within::Outer {
            let (start, mut objects) = (copier.json.len(), 0);
            while list.next_element_seed(Value { copier, name, within: Within::Record })?.is_some()
            {
                objects += u64::from(copier.json.get(start) == Some(&b'{'));
                copier.json.truncate(start);
            }
            if objects > copier.passed_over.0 {
                copier.passed_over = (objects, name.to_owned());
            }
        } else {
            IgnoredAny.visit_seq(list)?;
        }
        copier.json.extend_from_slice(b"[]");
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        push_string(&mut self.copier.json, value);
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.plain(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.plain(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.plain(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.plain(value)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.plain("null")
    }
}
