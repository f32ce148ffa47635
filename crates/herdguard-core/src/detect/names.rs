//! Putting names to the hashes that events carry.

use crate::call::LaneSet;
use crate::policy::LabelKind;

pub(super) type NameSuspect<'a> = &'a dyn Fn() -> Suspect;

/// Names some lanes, if the call that set an event off is on one of them.
pub(super) type NameLanes<'a> = &'a dyn Fn(LaneSet) -> Option<String>;

/// Gives names to the call that set an event off. It is asked only about a suspect.
pub trait Names {
    fn request(&self) -> String;

    /// The lanes that share these parts of the call's lane.
    fn lanes(&self, lanes: LaneSet) -> Option<String>;

    /// Who sent it.
    fn caller(&self) -> Option<String> {
        None
    }

    /// The name behind one of its labels.
    fn name(&self, _: LabelKind) -> Option<&str> {
        None
    }

    fn model(&self) -> Option<&str> {
        None
    }

    /// The tools that its agent keeps calling.
    fn tools(&self) -> Option<&str> {
        None
    }
}

/// A label alone, for events that have no lanes.
impl<F: Fn() -> String> Names for F {
    fn request(&self) -> String {
        self()
    }

    fn lanes(&self, _: LaneSet) -> Option<String> {
        None
    }
}

/// A request that an alert is about.
#[derive(Debug, Clone)]
pub(super) struct Suspect {
    pub request: String,
    pub caller: Option<String>,
}

impl Suspect {
    pub fn of(names: &dyn Names) -> Self {
        Self { request: names.request(), caller: names.caller() }
    }
}
