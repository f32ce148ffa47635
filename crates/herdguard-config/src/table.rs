//! The tables in which keys are declared. One row serves the reader, the schema and `check`.

use std::path::Path;

use crate::key::{Key, Keys};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::source::Source;
use crate::yaml::{self, Node};

/// The keys that fill a `T`. Write one with [`keys!`].
pub(crate) struct Table<T: 'static>(pub &'static [Row<T>]);

pub(crate) struct Row<T> {
    pub key: Key,
    pub read: fn(&mut T, &mut Reader, &Node),
    /// `None` leaves the key out of what `check` prints.
    pub show: fn(&T) -> Option<Shown>,
}

/// Makes a [`Table`], with a row for each key:
///
/// ```text
/// /// The longest backoff
/// cap: duration(positive_duration), default "8s";
/// /// The price of units over the limit
/// "overage": Shape::Section(&OVERAGE), show |quota| ...;
/// ```
///
/// The doc comment is the key's description in the schema, and `default` is JSON. After changing
/// either, run `scripts/settings_page.py`, which writes docs/settings.md from them.
///
/// A bare name is a plain setting. It fills the field of that name, and its `Kind` says how it is
/// read and printed. A quoted name has only a `Shape`: its section's own code reads it, and `check`
/// prints it only if the row has a `show`.
macro_rules! keys {
    ($(
        $(#[doc = $description:literal])*
        $($name:literal)? $($field:ident)?: $kind:expr
        $(, default $default:tt)? $(, show $show:expr)?;
    )*) => {
        $crate::table::Table(&[$({
            const DESCRIPTION: &str = concat!($($description),*).trim_ascii();
            const DEFAULT: &str = concat!($(stringify!($default))?);
            keys!(@row $($name)? $($field)?, $kind $(, $show)?)
        }),*])
    };
    (@row $name:literal, $shape:expr) => { keys!(@row $name, $shape, |_| None) };
    (@row $name:literal, $shape:expr, $show:expr) => {
        $crate::table::Row { key: keys!(@key $name, $shape), read: |_, _, _| {}, show: $show }
    };
    (@row $field:ident, $kind:expr) => {
        keys!(@row $field, $kind, |target| ($kind.show)(&target.$field))
    };
    (@row $field:ident, $kind:expr, $show:expr) => {
        $crate::table::Row {
            key: keys!(@key stringify!($field), $kind.shape),
            read: |target, reader, node| $kind.read_into(&mut target.$field, reader, node),
            show: $show,
        }
    };
    (@key $name:expr, $shape:expr) => {
        $crate::key::Key {
            name: $name,
            description: DESCRIPTION,
            default: DEFAULT,
            shape: || $shape,
        }
    };
}

pub(crate) use keys;

impl<T> Keys for Table<T> {
    fn keys(&self) -> Vec<Key> {
        self.0.iter().map(|row| row.key).collect()
    }
}

impl<T> Table<T> {
    /// Overwrites each plain setting that `fields` has, and gives the keys that had a mistake.
    pub fn read(&self, target: &mut T, reader: &mut Reader, fields: &Fields) -> Vec<&'static str> {
        let mut refused = Vec::new();
        for row in self.0 {
            let Some(node) = fields.get(row.key.name) else { continue };
            let faults = reader.faults();
            (row.read)(target, reader, node);
            if reader.faults() > faults {
                refused.push(row.key.name);
            }
        }
        refused
    }

    /// Gives each plain setting its row's default, as if that had been written in the file.
    ///
    /// The core's policies do not need this: they have a `Default`, which the library shares, and
    /// a test checks that their rows agree with it.
    pub fn set_defaults(&self, target: &mut T, reader: &mut Reader) {
        for row in self.0.iter().filter(|row| !row.key.default.is_empty()) {
            let source = Source::new(Path::new(row.key.name), row.key.default);
            if let Ok(node) = source.and_then(|source| yaml::parse(&source)) {
                (row.read)(target, reader, &node);
            }
        }
    }

    pub fn entries(&self, target: &T) -> Vec<(&'static str, Shown)> {
        self.0.iter().filter_map(|row| Some((row.key.name, (row.show)(target)?))).collect()
    }

    /// `target` as a mapping on one line.
    pub fn show(&self, target: &T) -> Shown {
        Shown::Map(self.entries(target)).inline()
    }
}
