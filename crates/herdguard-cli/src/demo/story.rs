//! What the demo says as it plays, and its totals.

use std::io::{self, Write};

use herdguard_drill::incident::{Incident, Pulse, Scene, Totals};
use serde::Serialize;

use crate::output::{note, with_commas};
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
}

pub fn introduce(incident: Incident) {
    note(match incident {
        Incident::RetryStorm => {
            "\nThe retry storm. A service calls a courier's API 45 times a second, with a 3 s timeout\n\
             and three retries 2 s apart. The API can serve 80 a second once its caches are warm.\n\
             The guard is set to 60 calls a second and 16 at once."
        }
        Incident::RunawayLoop => {
            "\nThe runaway loop. A worker tracks 2 orders a second on a paid API. Its loop gives up\n\
             after five tries, but a network error sets the counter to 0. The guard has its defaults."
        }
    });
    note(&format!("\n{:6}{:>27}{:>27}", "", "WITHOUT THE GUARD", "WITH THE GUARD"));
    let head = format!("{:>10}{:>10}{:>7}", "calls/s", "served/s", "queue");
    note(&format!("{:6}{head}{head}", ""));
}

pub fn narrate(scene: Scene) {
    let side = |Pulse { calls, served, queued }| format!("{calls:10}{served:10}{queued:7}");
    note(&match scene {
        Scene::Down(span) => format!("The API goes down for {:.0} s.", span.as_secs_f64()),
        Scene::Restarted => "The API is back, with cold caches.".to_owned(),
        Scene::Stuck(orders) => {
            format!("The API starts to drop the connection for {orders} orders.")
        }
        Scene::Pulse(time, [unguarded, guarded]) if time.as_secs() % PULSE_EVERY == 0 => {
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
        columns(out, &[title, "WITHOUT THE GUARD", "WITH THE GUARD"], rows)
    }
}
