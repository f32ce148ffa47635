//! Finds dangerous retry code and settings.
//!
//! Loops, library calls and settings files are each read into one description of a retry policy,
//! which one function judges. What cannot be read is never a finding.

mod code;
mod decisions;
mod file;
mod finding;
mod names;
mod policy;
mod scan;
mod settings;
mod text;

pub use finding::{Finding, Rule, Severity};
pub use scan::{Error, Report, Skipped, Unread, audit};
