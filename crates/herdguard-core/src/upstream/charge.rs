//! What an attempt needs of the limits before it leaves, and its settlement afterwards.

use super::Upstream;
use super::routes::Route;
use super::transition::Transition;
use crate::call::{Account, Bill, Call, Estimate, EventKind, Outcome, Role};
use crate::health::REPEATS_TO_REPORT;
use crate::limits::{Need, Needs, Used, price_of};
use crate::policy::Meaning;
use crate::time::Time;

/// What became of an attempt, as far as its bill goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Unsent,
    /// An error or a redirect came back, for which models charge nothing.
    Declined,
    /// It was carried out, or may have been.
    Served,
}

impl Fate {
    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Failed(fault) if fault.is_unsent() => Self::Unsent,
            Outcome::Answered(answer)
                if answer.status >= 300 || answer.meaning != Meaning::Success =>
            {
                Self::Declined
            }
            _ => Self::Served,
        }
    }
}

impl Upstream {
    /// What an attempt of this call needs of a limit over all upstreams, if it is metered.
    pub fn estimate_for_total(&self, call: &Call) -> Option<Estimate> {
        let (account, route) = (call.account.as_ref()?, self.routes.for_call(call.request.route));
        // An agent that has spent the total must not stop the calls to an API that has no price.
        let metering = &route.policy.metering;
        let is_priced =
            self.serves_models || route.policy.profile.is_llm || metering.unit_price.is_some();
        if account.estimate == Estimate::unmetered() && !is_priced {
            return None;
        }
        let Need { most, least, .. } = route.needs(call).money;
        Some(Estimate { most, least, ..Estimate::default() })
    }
}

impl Route {
    /// `None` if the call can cost nothing but its quota units.
    pub fn open_account(&self, estimate: Option<&Estimate>) -> Option<Box<Account>> {
        let metering = &self.policy.metering;
        if estimate.is_none() && !metering.is_on() {
            return None;
        }
        let is_unread = metering.reads_tokens() && metering.unit_price.is_none();
        let estimate =
            estimate.copied().or(is_unread.then(Estimate::unmetered)).unwrap_or_default();
        Some(Box::new(Account { estimate, ..Account::default() }))
    }

    pub fn needs(&self, call: &Call) -> Needs {
        let mut units = Need::exactly(self.cost);
        let Some(Account { estimate, .. }) = call.account.as_deref() else {
            return Needs { units, money: Need::exactly(0), tokens: 0 };
        };
        let metering = &self.policy.metering;
        if metering.reads_units() {
            units = Need { most: self.cost.max(self.units.largest), is_reserved: true, ..units };
        }
        let price = metering.unit_price.unwrap_or(0);
        let with = |money: u64, units: u64| money.saturating_add(price.saturating_mul(units));
        let (most, least) = (with(estimate.most, units.most), with(estimate.least, units.least));
        Needs { units, money: Need { most, least, is_reserved: true }, tokens: estimate.tokens }
    }
}

impl Transition<'_> {
    /// Does nothing unless the call has an attempt that is unsettled.
    pub(super) fn settle(&mut self, fate: Fate) {
        let Some(account) = &mut self.call.account else { return };
        let Some(cost) = account.unsettled.take() else { return };
        let (metering, expected_tokens) = (&self.route.policy.metering, account.estimate.tokens);
        let is_billed = account.bill.is_some() && fate == Fate::Served;
        let mut bill = match (account.bill.take(), fate) {
            (_, Fate::Unsent) | (None, Fate::Declined) => Bill::default(),
            (Some(bill), _) => bill,
            (None, Fate::Served) => account.estimate.if_lost,
        };

        let price = metering.unit_price.unwrap_or(0);
        let (units, for_units) = match bill.units {
            _ if fate == Fate::Unsent => (0, 0),
            Some(reported) => (self.route.units.count(reported), price_of(reported, price)),
            None if fate == Fate::Declined && metering.reads_units() => (0, 0),
            None => {
                bill.is_estimate |= metering.reads_units();
                (cost, price.saturating_mul(cost))
            }
        };
        bill.cost = bill.cost.saturating_add(for_units);
        account.cost = account.cost.saturating_add(bill.cost);
        if fate != Fate::Unsent {
            self.call.units = self.call.units.saturating_sub(cost).saturating_add(units);
        }

        let used = Used { units, money: bill.cost, tokens: bill.tokens.total(), expected_tokens };
        let used = match self.call.role {
            Role::Enforced => used,
            Role::Observed { .. } => Used { tokens: 0, expected_tokens: 0, ..used },
            Role::Shadow => Used { units: 0, money: 0, ..used },
        };
        let (call, now) = (self.call.id, self.now);
        self.change_limiters(|limiter, store| limiter.settle(call, used, now, store));
        if is_billed || bill != Bill::default() {
            self.emit(EventKind::Charged(bill));
        }
    }

    /// Reports an agent that keeps repeating itself, and marks one that is to be refused.
    pub(super) fn check_cycle(&mut self) {
        let Some(account) = &mut self.call.account else { return };
        let Some((cycle, loops)) = account.estimate.cycle.zip(self.route.policy.loops.as_ref())
        else {
            return;
        };
        let is_polling = self.route.agents.on_request(&cycle, self.now);
        let is_over = loops.agent_repeats.is_some_and(|most| cycle.repeats >= most);
        account.is_stuck = is_over && !is_polling;
        if account.is_stuck || cycle.repeats >= REPEATS_TO_REPORT {
            self.emit(EventKind::AgentLoop { cycle, is_polling });
        }
    }

    /// The agent has its answer, and goes on to run its tools.
    pub(super) fn time_cycle(&mut self, began: Time) {
        if let Some(cycle) = self.call.account.as_ref().and_then(|it| it.estimate.cycle) {
            self.route.agents.on_answer(&cycle, self.now.since(began), self.now);
        }
    }
}
