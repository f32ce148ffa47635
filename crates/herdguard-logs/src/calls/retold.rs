//! Knows a further line about a failure from a new failure.

use super::Call;
use crate::parse::{Facts, Handling};
use crate::{MILLISECOND, SECOND};

/// An error with no request of its own, this soon after a failure, is a further line about it.
const SAME_ERROR: i64 = 100 * MILLISECOND;

/// The latest failure of any request.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    at: i64,
    subject: u64,
    detail: Detail,
    status: u16,
    is_calm: bool,
    /// A retry has been announced for it.
    pub is_answered: bool,
}

/// How fully a line names its request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    Nothing,
    UrlOrId,
    MethodAndUrl,
}

impl Failure {
    pub fn of(call: &Call<'_>) -> Self {
        let detail = match call.record.key {
            _ if call.request.is_none() => Detail::Nothing,
            [] | [b' ', ..] => Detail::UrlOrId,
            _ => Detail::MethodAndUrl,
        };
        let Facts { status, is_calm, .. } = call.record.facts;
        Self {
            at: call.record.at,
            subject: call.subject(),
            detail,
            status,
            is_calm,
            is_answered: false,
        }
    }

    /// A program logs a failure once in its HTTP client and again wherever the error is caught.
    pub fn is_retold_by(&self, call: &Call<'_>, announces: bool) -> bool {
        let (next, facts) = (Self::of(call), call.record.facts);
        let is_within = |soon| next.at - self.at < if facts.whole_second { SECOND } else { soon };
        let says_less = next.detail < self.detail && !call.identified;
        let is_louder = (next.subject, next.status) == (self.subject, self.status)
            && self.is_calm
            && !next.is_calm;
        let is_reworded =
            next.detail == Detail::Nothing && facts.status == 0 && next.subject != self.subject;
        let is_new_call = facts.status > 0 && next.detail >= self.detail;
        let answers = announces && !self.is_answered && !is_new_call;
        if facts.handling != Handling::NotGuarded || (facts.is_entry && !is_louder) {
            false
        } else if announces {
            answers && (!call.identified || self.detail == Detail::Nothing) && is_within(SAME_ERROR)
        } else {
            call.failed && (says_less || is_louder || is_reworded) && is_within(SAME_ERROR)
        }
    }
}
