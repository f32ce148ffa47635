//! The kinds of value that a plain setting can have.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use herdguard_core::policy::Percent;

use crate::key::Shape;
use crate::reader::Reader;
use crate::shown::Shown;
use crate::spelling::{Spelled, parse_choice, switch};
use crate::units::{Invalid, format_duration, format_percent, parse_count};
use crate::yaml::Node;

type Parser<V> = fn(&str) -> Result<V, Invalid>;
type Read<V> = dyn Fn(&mut Reader, &Node) -> Option<V>;
type Show<V> = dyn Fn(&V) -> Option<Shown>;

/// How a value of type `V` is described in the schema, read from a file and printed.
pub(crate) struct Kind<V> {
    pub shape: Shape,
    read: Box<Read<V>>,
    /// `None` leaves the key out.
    pub show: Box<Show<V>>,
}

impl<V: 'static> Kind<V> {
    pub fn new(
        shape: Shape,
        parse: impl Fn(&str) -> Result<V, Invalid> + 'static,
        show: fn(&V) -> Shown,
    ) -> Self {
        let read = Box::new(move |reader: &mut Reader, node: &Node| reader.value(node, &parse));
        Self { shape, read, show: Box::new(move |value| Some(show(value))) }
    }

    /// For a field that is `None` until its key is written.
    pub fn optional(self) -> Kind<Option<V>> {
        let Self { shape, read, show } = self;
        Kind {
            shape,
            read: Box::new(move |reader, node| read(reader, node).map(Some)),
            show: Box::new(move |value| show(value.as_ref()?)),
        }
    }

    /// Overwrites `field`, or reports why the value is wrong.
    pub fn read_into(&self, field: &mut V, reader: &mut Reader, node: &Node) {
        if let Some(value) = (self.read)(reader, node) {
            *field = value;
        }
    }
}

pub(crate) fn count<V>(range: RangeInclusive<V>) -> Kind<V>
where
    V: TryFrom<u128> + TryInto<u64> + PartialOrd + Display + Copy + 'static,
{
    let show = |&count: &V| Shown::Number(count.try_into().unwrap_or(u64::MAX));
    Kind::new(Shape::Number, move |text| parse_count(text, range.clone()), show)
}

/// A number that is printed as text, so that no JSON reader rounds it.
pub(crate) fn decimal<V: Display + 'static>(parse: Parser<V>) -> Kind<V> {
    Kind::new(Shape::Number, parse, |value| Shown::text(value))
}

pub(crate) fn text<V: Display + 'static>(parse: Parser<V>) -> Kind<V> {
    Kind::new(Shape::Text, parse, |value| Shown::text(value))
}

pub(crate) fn duration(parse: Parser<Duration>) -> Kind<Duration> {
    Kind::new(Shape::Duration, parse, |&value| Shown::Text(format_duration(value)))
}

pub(crate) fn percentage(parse: Parser<Percent>) -> Kind<Percent> {
    Kind::new(Shape::Percentage, parse, |&value| Shown::Text(format_percent(value)))
}

pub(crate) fn boolean() -> Kind<bool> {
    Kind::new(Shape::Types(&["boolean", "string"]), switch, |&on| Shown::Bool(on))
}

pub(crate) fn choice<V: Spelled>() -> Kind<V> {
    let words = V::ALL.iter().map(|each| each.spelling()).collect();
    Kind::new(Shape::Choice(words), parse_choice, |value: &V| Shown::text(value.spelling()))
}

/// A list without repeats. With `if_empty`, an empty list is refused with that help.
pub(crate) fn list<V: PartialEq + 'static>(
    parse: Parser<V>,
    show: fn(&V) -> Shown,
    if_empty: Option<&'static str>,
) -> Kind<Vec<V>> {
    Kind {
        shape: Shape::List,
        read: Box::new(move |reader, node| match if_empty {
            Some(help) => Some(reader.some_values(node, help, parse)),
            None => Some(reader.values(node, parse)),
        }),
        show: Box::new(move |items| Some(Shown::list(items, show).inline())),
    }
}
