//! A fallback's decisions: when a call goes on to another upstream, and what of it may go there.
//!
//! A call's time at one upstream is a *leg*. Each leg is a whole call to that upstream's policies.

mod failures;
mod fields;
mod request;
mod rules;

pub use self::failures::SeenFailures;
pub use self::request::{body_has_secret, goes_on, is_delegated, rename_in_path, url_has_secret};
pub use self::rules::{LegEnd, attempts_for_leg, is_for_outage, limits_same_labels, may_pass_over};
