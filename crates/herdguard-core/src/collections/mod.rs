//! Containers whose memory stays bounded however much traffic there is.

mod counter;
mod deadlines;
mod table;

pub(crate) use self::counter::SlidingCounter;
pub(crate) use self::deadlines::Deadlines;
pub(crate) use self::table::FingerprintTable;
