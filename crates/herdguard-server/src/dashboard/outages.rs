//! The spans from a breaker's opening to its closing.

use std::collections::VecDeque;
use std::time::Duration;

use herdguard_core::{LaneSet, RouteId, Time};

use super::traffic::KEPT;

const MAX_SPANS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub route: RouteId,
    pub lanes: LaneSet,
    pub from: Time,
    pub to: Option<Time>,
}

#[derive(Default)]
pub struct Outages(VecDeque<Span>);

impl Outages {
    pub fn open(&mut self, route: RouteId, lanes: LaneSet, at: Time) {
        if self
            .0
            .iter()
            .any(|span| span.to.is_none() && span.route == route && span.lanes.includes(lanes))
        {
            return;
        }
        if self.0.len() >= MAX_SPANS {
            self.0.remove(self.0.iter().position(|span| span.to.is_some()).unwrap_or(0));
        }
        self.0.push_back(Span { route, lanes, from: at, to: None });
    }

    /// Ends the spans that were open by `at`, and are now `closed`.
    pub fn close(&mut self, at: Time, closed: impl Fn(&Span) -> bool) {
        let open = self.0.iter_mut().filter(|span| span.to.is_none() && span.from <= at);
        open.filter(|span| closed(span)).for_each(|span| span.to = Some(at));
    }

    pub fn forget(&mut self, now: Time) {
        self.0.retain(|span| span.to.is_none_or(|to| to + Duration::from_secs(KEPT.into()) > now));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Span> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flapping_route_does_not_push_out_a_span_that_is_still_open() {
        let (mut outages, at) = (Outages::default(), Time::from_nanos);
        outages.open(RouteId::of("down"), LaneSet::ALL, at(0));
        for time in 1..1000 {
            outages.open(RouteId::of("down"), LaneSet::ALL, at(time));
            outages.open(RouteId::of("flapping"), LaneSet::ALL, at(time));
            outages.close(at(time), |span| span.route == RouteId::of("flapping"));
        }
        assert_eq!(outages.iter().count(), MAX_SPANS);
        let open: Vec<_> = outages.iter().filter(|span| span.to.is_none()).collect();
        assert_eq!(
            open,
            [&Span { route: RouteId::of("down"), lanes: LaneSet::ALL, from: at(0), to: None }]
        );
    }
}
