//! What the demo says as it plays, and its totals.

use std::io::{self, Write};

use herdguard_drill::incident::{Billed, Cost, Incident, Pulse, Scene, Totals};
use serde::Serialize;

use super::meter::Metered;
use crate::output::{money, note, with_commas};
use crate::table::columns;

const PULSE_EVERY: u64 = 2;

#[derive(Serialize)]
pub struct Report {
    pub incidents: Vec<Played>,
}

#[derive(Serialize)]
pub struct Played {
    pub incident: Incident,
    pub duration_ms: u64,
    pub unguarded: Totals,
    pub guarded: Totals,
    #[serde(flatten)]
    pub guard: Option<Metered>,
}

pub fn introduce(incident: Incident) {
    note(match incident {
        Incident::RetryStorm => {
            "\nThe retry storm. A service calls a courier's API 45 times a second, with a 3 s timeout\n\
             and three retries 2 s apart. The API can serve 80 a second once its caches are warm.\n\
             The guard has its defaults."
        }
        Incident::RunawayLoop => {
            "\nThe runaway loop. A worker tracks 2 orders a second on a paid API. Its loop gives up\n\
             after five tries, but a network error sets the counter to 0. The guard has its defaults."
        }
        Incident::StuckAgent => {
            "\nThe stuck agent. A service asks a model 5 short questions a second, and runs an agent\n\
             with no limit on its steps. The guard is set to spend 50 USD a day, and nothing else."
        }
    });
    note(&format!("\n{:6}{:>27}{:>27}", "", "WITHOUT THE GUARD", "WITH THE GUARD"));
    let last = if incident == Incident::StuckAgent { "USD" } else { "queue" };
    let head = format!("{:>10}{:>10}{last:>7}", "calls/s", "served/s");
    note(&format!("{:6}{head}{head}", ""));
}

pub fn narrate(incident: Incident, scene: Scene) {
    let is_agent = incident == Incident::StuckAgent;
    let side = |Pulse { calls, served, queued, bill }| match is_agent {
        true => format!("{calls:10}{served:10}{:7.2}", bill.billionths() as f64 / 1e9),
        false => format!("{calls:10}{served:10}{queued:7}"),
    };
    note(&match scene {
        Scene::Down(span) => format!("The API goes down for {:.0} s.", span.as_secs_f64()),
        Scene::Restarted => "The API is back, with cold caches.".to_owned(),
        Scene::Stuck(orders) => {
            format!("The API starts to drop the connection for {orders} orders.")
        }
        Scene::AgentStarted => {
            "The agent reads one file again and again. Its prompt grows, and every answer is a 200."
                .to_owned()
        }
        Scene::Pulse(time, [unguarded, guarded])
            if is_agent || time.as_secs() % PULSE_EVERY == 0 =>
        {
            format!("{:4} s{}{}", time.as_secs(), side(unguarded), side(guarded))
        }
        Scene::Pulse(..) => return,
    });
}

impl Report {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, played) in self.incidents.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            played.write(out)?;
        }
        Ok(())
    }
}

impl Played {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let row = |name: &str, cell: &dyn Fn(&Totals) -> String| {
            vec![name.to_owned(), cell(&self.unguarded), cell(&self.guarded)]
        };
        let count = |name, count: fn(&Totals) -> usize| {
            row(name, &|totals| with_commas(count(totals) as u64))
        };
        let (title, doomed) = match self.incident {
            Incident::RetryStorm => ("RETRY STORM", "Calls during the outage"),
            Incident::RunawayLoop => ("RUNAWAY LOOP", "Calls for stuck orders"),
            Incident::StuckAgent => ("STUCK AGENT", "Calls by the stuck agent"),
        };
        let mut rows = vec![
            count("Calls to the API", |totals| totals.calls),
            count(doomed, |totals| totals.doomed_calls),
            count("Peak calls a second", |totals| totals.peak_per_second),
            row("Requests served", &|totals| {
                let [served, all] = [totals.served, totals.requests].map(|n| with_commas(n as u64));
                format!("{served} of {all}")
            }),
        ];
        if self.incident == Incident::RetryStorm {
            rows.push(row("Recovery after the restart", &|totals| match totals.recovery_ms {
                Some(millis) => format!("{:.1} s", millis as f64 / 1000.0),
                None => "not by the end".to_owned(),
            }));
        }
        let cost = |cost: &Cost| money(&cost.amount, Some(&cost.currency));
        let billed = |name, cell: &dyn Fn(&Billed) -> String| {
            row(name, &|totals| totals.billed.as_ref().map(cell).unwrap_or_default())
        };
        if let Some(guard) = &self.guard {
            rows.push(billed("Tokens", &|it| with_commas(it.input_tokens + it.output_tokens)));
            rows.push(billed("The API's bill", &|it| cost(&it.cost)));
            let metered = guard.metered.as_ref().map_or("-".to_owned(), cost);
            rows.push(vec!["The guard's meter".to_owned(), "-".to_owned(), metered]);
        }
        columns(out, &[title, "WITHOUT THE GUARD", "WITH THE GUARD"], rows)?;
        let alert = self.guard.as_ref().and_then(|guard| guard.alert.as_ref());
        alert.map_or(Ok(()), |alert| writeln!(out, "\nThe alert: {alert}"))
    }
}
