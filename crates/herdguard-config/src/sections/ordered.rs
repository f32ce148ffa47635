//! The check that one duration does not exceed another, across levels.

use std::time::Duration;

use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::units::format_duration;
use crate::yaml::Node;

/// Two durations of which the first may not exceed the second.
#[derive(Clone, Default)]
pub(super) struct Ordered<'n> {
    /// Where either was last set, which is where a disagreement is shown.
    set_at: Option<&'n Node>,
}

impl<'n> Ordered<'n> {
    /// If either key is among the `refused`, its value is not the one meant, so nothing is checked.
    pub fn note(&mut self, fields: &Fields<'n>, keys: [&str; 2], refused: &[&str]) {
        let is_valid = keys.iter().all(|key| !refused.contains(key));
        let node = keys.into_iter().find_map(|key| fields.get(key));
        self.set_at = node.or(self.set_at).filter(|_| is_valid);
    }

    pub fn check(&self, reader: &mut Reader, low: (&str, Duration), high: (&str, Duration)) {
        if let Some(node) = self.set_at.filter(|_| low.1 > high.1) {
            let [low, high] =
                [low, high].map(|(key, value)| format!("`{key}` ({})", format_duration(value)));
            let fault = Fault::new("conflict", format!("{low} is above {high}"));
            reader.report_at(node, fault.help("lower the first, or raise the second"));
        }
    }
}
