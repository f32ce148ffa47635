//! What a call used: the reported figures, and estimates where they are missing.

use herdguard_core::Tokens;

use crate::price::{Counts, Unit};
use crate::response::{Progress, Report};

/// How many tokens a model is taken to write after the last that were seen.
const UNSEEN_OUTPUT: u64 = 1_024;

/// How a 2xx response ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyEnd {
    Complete,
    /// It broke off, or the caller left.
    Cut,
    /// The stream reported an error.
    Failed,
}

pub(crate) fn tokens_of(counts: &Counts) -> Tokens {
    Tokens {
        input: counts.sum(&[Unit::Input, Unit::AudioInput]),
        cached_input: counts.sum(&[Unit::CacheRead, Unit::AudioCacheRead]),
        cache_write: counts.sum(&[Unit::CacheWrite, Unit::CacheWrite1h]),
        output: counts.sum(&Unit::OUTPUTS),
    }
}

/// What the request alone says about a call's usage.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Expected {
    /// The careful estimate of the input, and what it is priced as.
    pub(crate) input: u64,
    pub(crate) input_unit: Unit,
    pub(crate) output_bound: u64,
    pub(crate) is_capped: bool,
    pub(crate) is_background: bool,
}

pub(crate) struct Settled {
    pub(crate) counts: Counts,
    pub(crate) is_estimate: bool,
}

impl Expected {
    /// The careful input, and so much output.
    pub(crate) fn with_output(&self, output: u64) -> Counts {
        let mut counts = Counts::default();
        counts[self.input_unit] = self.input;
        counts[Unit::Output] = output;
        counts[Unit::Request] = 1;
        counts
    }

    pub(crate) fn if_lost(&self) -> Counts {
        self.with_output(self.output_bound.min(UNSEEN_OUTPUT))
    }

    pub(crate) fn settle(&self, report: &Report, ending: BodyEnd) -> Settled {
        let mut counts = Counts::default();
        let has_input = report.usage.count_input(&mut counts);
        let has_output = report.usage.count_output(&mut counts);
        let is_settled = match ending {
            BodyEnd::Complete => report.progress >= Progress::Running,
            BodyEnd::Cut | BodyEnd::Failed => report.progress == Progress::Final,
        };
        let is_output_known = (is_settled && has_output) || self.output_bound == 0;
        // The provider is still at work, and no later call will be billed for it.
        let goes_on = !is_settled
            && ending != BodyEnd::Failed
            && (report.is_pending && !report.is_stream
                || self.is_background && (report.is_pending || ending == BodyEnd::Cut));

        let is_input_known = has_input && !(goes_on && counts.sum(&Unit::INPUTS) == 0);
        let has_begun = report.has_output() && report.seen.tokens() > 0;
        if !is_input_known && (ending != BodyEnd::Failed || has_begun) {
            counts[self.input_unit] = self.input;
        }
        if !is_output_known {
            let reported = counts.sum(&Unit::OUTPUTS);
            let seen = report.seen.tokens().max(reported);
            let output = match ending {
                _ if goes_on && self.is_capped => self.output_bound,
                _ if goes_on && !report.is_stream => UNSEEN_OUTPUT,
                BodyEnd::Complete if !goes_on => seen,
                BodyEnd::Complete | BodyEnd::Cut => seen.saturating_add(UNSEEN_OUTPUT),
                BodyEnd::Failed if report.has_output() => seen,
                BodyEnd::Failed => 0,
            };
            let unreported = output.min(self.output_bound).saturating_sub(reported);
            counts[Unit::Output] = counts[Unit::Output].saturating_add(unreported);
        }
        counts[Unit::Request] = u64::from(ending != BodyEnd::Failed || counts != Counts::default());
        Settled { counts, is_estimate: !(is_input_known && is_output_known) }
    }
}
