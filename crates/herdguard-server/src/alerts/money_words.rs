//! What the rules about money and agents say.

use herdguard_core::detect::Cost;
use herdguard_core::policy::{Money, Per};
use herdguard_core::{Unpriced, Usage};

use super::wording::{Words, counted, minute, money, words};

const AT_THE_LIMIT: &str = "The guard refuses a call that could pass the limit.";

/// Rounded for reading.
fn amount(billionths: u64, usage: &Usage) -> String {
    let currency = usage.quota.currency.map(|currency| currency.to_string());
    money(&Cost { amount: Money::of(billionths).rounded(), currency })
}

fn standing(usage: &Usage) -> String {
    let (used, limit) = (amount(usage.used, usage), amount(usage.quota.limit, usage));
    match usage.quota.per {
        Per::Run => format!("{used} of {limit} is spent in this run."),
        per => format!(
            "{used} of {limit} is spent in the {} to {}.",
            per.name(),
            minute(usage.period.end)
        ),
    }
}

fn how_to_raise(usage: &Usage) -> &'static str {
    match usage.quota.per {
        Per::Run => "run it again with a higher `--max-spend`",
        _ => "raise `spend` and reload",
    }
}

/// With `is_spent`, it is over because `spend-spent` has taken its place.
pub fn pace(usage: &Usage, is_spent: bool) -> Words {
    if is_spent {
        let summary = format!(
            "The money ran out, so spend-spent takes this one's place. {}",
            standing(usage)
        );
        return words(summary, AT_THE_LIMIT, format!("Wait, or {}.", how_to_raise(usage)));
    }
    let forecast = usage.forecast();
    let out = forecast.runs_out_at.map(|at| format!(" It runs out at {}.", minute(at)));
    words(
        format!(
            "{} At this pace the period costs {}.{}",
            standing(usage),
            amount(forecast.projected, usage),
            out.unwrap_or_default()
        ),
        AT_THE_LIMIT,
        "`herdguard status` shows which models cost most. Look for a new job or a stuck agent.",
    )
}

pub fn low(usage: &Usage) -> Words {
    words(
        format!("{} That leaves {}.", standing(usage), amount(usage.remaining(), usage)),
        AT_THE_LIMIT,
        format!("Put off the calls that can wait, or {}.", how_to_raise(usage)),
    )
}

pub fn spent(usage: &Usage, refused: u64) -> Words {
    let summary = match (usage.stranded, usage.remaining()) {
        (0, 0) => format!("The spend limit is reached. {}", standing(usage)),
        (0, left) => format!(
            "A call could cost more than the {} that is left. {}",
            amount(left, usage),
            standing(usage)
        ),
        (stranded, _) => format!(
            "{} Another {} is set aside, for up to 20 minutes, for a guard that has crashed or is cut off.",
            standing(usage),
            amount(stranded, usage)
        ),
    };
    words(
        summary,
        format!("{AT_THE_LIMIT} It has refused {}.", counted(refused, "call")),
        format!(
            "If the spending was meant, {}. {} shows what it went on.",
            how_to_raise(usage),
            if usage.quota.per == Per::Run { "The receipt" } else { "`herdguard status`" }
        ),
    )
}

pub fn overage_cap(usage: &Usage, is_spent: bool, refused: u64) -> Words {
    let (quota, overage) = (&usage.quota, usage.quota.overage.as_ref());
    let currency = overage.and_then(|overage| overage.currency.clone());
    let [spent, most] = [quota.spend(usage.used), overage.and_then(|overage| overage.max_spend)]
        .map(|amount| {
            money(&Cost { amount: amount.unwrap_or_default(), currency: currency.clone() })
        });
    let (state, per) = (if is_spent { "has reached" } else { "is near" }, quota.per.name());
    words(
        format!(
            "The overage {state} its cap. It has cost {spent} of {most} in the {per} to {}.",
            minute(usage.period.end)
        ),
        format!(
            "The guard refuses calls at the cap, and has refused {}.",
            counted(refused, "call")
        ),
        "If the spending was meant, raise `overage.max_spend` and reload.",
    )
}

pub fn unpriced(
    why: Unpriced,
    models: &[String],
    (calls, refused): (u64, u64),
    charged: &Cost,
) -> Words {
    let (counted_calls, sent) = (counted(calls, "call"), calls - refused);
    match why {
        Unpriced::Model => {
            let names =
                if models.is_empty() { "none was named".to_owned() } else { models.join(", ") };
            let charged = money(&Cost { amount: charged.amount.rounded(), ..charged.clone() });
            words(
                format!("No price is known for the model of {counted_calls}: {names}."),
                format!(
                    "The guard charged {sent} at the default price, {charged} in all, and refused {refused}."
                ),
                "Add the model to `model_prices`, or give a newer `price_table`.",
            )
        }
        Unpriced::Unmetered => words(
            format!("The meter could not read the cost of {counted_calls}."),
            format!(
                "The guard let {sent} through as unmetered, outside the limit's count, and refused {refused}."
            ),
            "Give the upstream or a route a `unit_price`, which may be 0. For a CONNECT, set \
             `intercept: true`. Only with `unpriced: refuse` are such calls refused.",
        ),
    }
}

pub fn agent_loop(
    tools: &str,
    (repeats, refused): (u32, u64),
    is_polling: bool,
    limit: Option<u32>,
) -> Words {
    let action = match limit {
        _ if is_polling => "It spends most of its time waiting in the tool, so the guard takes it for polling and does not stop it.".to_owned(),
        Some(limit) => format!("The guard stops it at {limit} repeats, and has refused {}.", counted(refused, "call")),
        None => "The guard does not stop it, as `loops.agent_repeats` is off.".to_owned(),
    };
    words(
        format!(
            "An agent has called {tools} with the same arguments, and got the same result, {repeats} times in a row."
        ),
        action,
        "Look at what the tool returns to the model. If the repeats are meant, add it to `loops.ignore_tools`.",
    )
}
