//! What a guard's calls have cost, by model. `status` and `run` both show it.

use std::io::{self, Write};

use herdguard_server::wire::{Model, Status};

use crate::output::{counted, money, with_commas};
use crate::table::columns;

/// Writes nothing if no call has been charged or has gone unmetered. `between` goes before it.
pub fn write(out: &mut dyn Write, between: &str, status: &Status) -> io::Result<()> {
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for upstream in &status.upstreams {
        let (name, costs) = (&upstream.name, &upstream.costs);
        for model in &costs.models {
            let label =
                model.model.as_ref().map_or(name.clone(), |model| format!("{name} {model}"));
            notes.extend(doubts(model).map(|doubt| format!("{label}: {doubt}")));
            let input = model.input_tokens.saturating_add(model.cache_write_tokens);
            let counts = [model.calls, input, model.cached_input_tokens, model.output_tokens];
            let cost = money(&model.cost, Some(&costs.currency));
            rows.push([label].into_iter().chain(counts.map(with_commas)).chain([cost]).collect());
        }
        if costs.unmetered > 0 {
            let calls = counted(costs.unmetered, "call", "calls");
            notes.push(format!("{name}: {calls} went unmetered, at a cost that is not known"));
        }
    }
    if rows.is_empty() && notes.is_empty() {
        return Ok(());
    }
    out.write_all(between.as_bytes())?;
    if !rows.is_empty() {
        columns(out, &["MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"], rows)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
    let mut models = status.upstreams.iter().flat_map(|upstream| &upstream.costs.models);
    if models.any(|model| model.model.is_some()) {
        writeln!(out, "price table of {}", status.price_table.date)?;
    }
    Ok(())
}

fn doubts(model: &Model) -> impl Iterator<Item = String> {
    let doubts = [
        (model.unpriced_calls, "charged at the default price, as the model has none"),
        (model.estimated_calls, "charged by estimate, as no usage came"),
    ];
    let doubts = doubts.into_iter().filter(|(calls, _)| *calls > 0);
    doubts.map(|(calls, how)| format!("{} {how}", counted(calls, "call", "calls")))
}
