//! `cache`.

use herdguard_core::cache::CachePolicy;

use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{Kind, duration};
use crate::reader::Reader;
use crate::shown::Shown;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Invalid, duration_or_zero, format_size, parse_size};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "cache",
    place: "in `cache`",
    example: "cache: {stale: 1h}",
    keys: &[&KEYS],
    ..Section::MAPPING_OR_VALUE
};

pub(super) const KEYS: Table<CachePolicy> = keys! {
    /// How old an answer may be when it is served in an outage. With `0s`, none is kept. It
    /// overrides the API's `max-age`, `no-cache` and `must-revalidate`.
    stale: duration(duration_or_zero), default "0s";
    /// The memory for this upstream's kept answers. The oldest are dropped to make room.
    size: Kind::new(Shape::Number, size, show_size), default "32MiB";
    /// The largest body that is shared or kept
    max_body: Kind::new(Shape::Number, size, show_size), default "1MiB";
};

/// The settings outlive `off`, for an upstream that switches the cache back on.
#[derive(Clone, Default)]
pub(super) struct Cache<'n> {
    is_on: bool,
    policy: CachePolicy,
    max_body_at: Option<&'n Node>,
}

impl<'n> Cache<'n> {
    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        if node.written().is_some() {
            let mistake = |_| {
                Invalid::new("is not `on`, `off` or a mapping").help(
                    "write `cache: on` to join calls, or `cache: {stale: 1h}` to keep answers too",
                )
            };
            return reader.set(&mut self.is_on, Some(node), |text| switch(text).map_err(mistake));
        }
        self.is_on = true;
        let fields = reader.mapping(node, &SECTION);
        KEYS.read(&mut self.policy, reader, &fields);
        self.max_body_at = fields.get("max_body").or(self.max_body_at);
    }

    pub fn finish(self, reader: &mut Reader) -> Option<CachePolicy> {
        let CachePolicy { size, max_body, stale } = self.is_on.then_some(self.policy)?;
        if let Some(node) = self.max_body_at.filter(|_| max_body > size) {
            let message =
                format!("cache.max_body is above cache.size, which is {}", format_size(size));
            reader.report_at(
                node,
                Fault::new("conflict", message).help("raise `size`, or lower `max_body`"),
            );
        }
        Some(CachePolicy { stale, size, max_body: max_body.min(size) })
    }
}

pub fn show_cache(policy: &CachePolicy) -> Shown {
    KEYS.show(policy)
}

fn size(text: &str) -> Result<u64, Invalid> {
    match parse_size(text)? {
        0..1024 => {
            Err(Invalid::new("is below the minimum of 1KiB").help("give a unit, as in `32MiB`"))
        }
        bytes => Ok(bytes),
    }
}

fn show_size(&bytes: &u64) -> Shown {
    Shown::Text(format_size(bytes))
}
