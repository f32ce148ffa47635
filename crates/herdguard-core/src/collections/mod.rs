//! Containers whose memory stays bounded however much traffic there is.

mod counter;
mod table;

pub(crate) use self::counter::SlidingCounter;
pub(crate) use self::table::FingerprintTable;
