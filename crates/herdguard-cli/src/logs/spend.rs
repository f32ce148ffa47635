//! What the terminal and the page both say of money.

use herdguard_logs::report::{Cost, ModelSpend, Refusals, Spend};

use crate::output::{counted, money, with_commas};

pub const HEADINGS: [&str; 7] =
    ["Upstream and model", "Calls", "Estimated", "Unmetered", "Input", "Output", "Cost"];

/// `12.50 USD + 3 EUR`. `None` if no cost is known.
pub fn sum(costs: &[Cost]) -> Option<String> {
    let each = costs.iter().map(|cost| money(&cost.amount, cost.currency.as_deref()));
    each.reduce(|sum, cost| format!("{sum} + {cost}"))
}

pub fn headline(spend: &Spend) -> String {
    let calls = counted(spend.calls - spend.unmetered_calls, "call", "calls");
    sum(&spend.spent)
        .map_or("No cost was metered".to_owned(), |sum| format!("Spent {sum} on {calls}"))
}

pub fn rows(spend: &Spend) -> Vec<Vec<String>> {
    let row = |row: &ModelSpend| {
        let ModelSpend { upstream, calls, estimated_calls, unmetered_calls, .. } = row;
        let name = row.model.as_ref().map_or(upstream.clone(), |it| format!("{upstream} {it}"));
        let counts =
            [*calls, *estimated_calls, *unmetered_calls, row.input_tokens, row.output_tokens];
        let cost = sum(&row.spent).unwrap_or_else(|| "not known".to_owned());
        [name].into_iter().chain(counts.map(with_commas)).chain([cost]).collect()
    };
    spend.models.iter().map(row).collect()
}

/// Sentences on what the sum may miss, and on the calls that were refused.
pub fn notes(spend: &Spend) -> Vec<String> {
    let Refusals { spend: for_spend, tokens, r#loop } = spend.refusals;
    let notes = [
        (spend.estimated_calls, "charged by estimate, as no usage came"),
        (spend.unmetered_calls, "unmetered, at a cost that is not known"),
        (for_spend, "refused for spend"),
        (tokens, "refused for tokens"),
        (r#loop, "refused for loop"),
    ];
    let notes = notes.into_iter().filter(|(calls, _)| *calls > 0);
    notes
        .map(|(calls, how)| format!("{} {how}.", counted(calls, "call was", "calls were")))
        .collect()
}
