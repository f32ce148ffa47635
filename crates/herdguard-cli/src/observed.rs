//! What observe mode would have done, and the hosts that are not guarded. `status` and `run` both show
//! them.

use std::io::{self, Write};

use herdguard_server::wire::{Observed, UnguardedHost};

use crate::output::{counted, with_commas};
use crate::table::{Align, aligned_columns};

const CALLERS_SHOWN: usize = 3;

/// Such as `would have refused 12 calls (rate 10, loop 2)`.
pub fn would_have(observed: &Observed) -> String {
    let mut text =
        format!("would have refused {}", counted(observed.would_refuse, "call", "calls"));
    let reasons = observed.would_refuse_reasons.iter();
    let reasons: Vec<_> =
        reasons.map(|(code, &count)| format!("{code} {}", with_commas(count))).collect();
    if !reasons.is_empty() {
        text += &format!(" ({})", reasons.join(", "));
    }
    if observed.would_time_out > 0 {
        text += &format!(", and timed out {}", with_commas(observed.would_time_out));
    }
    text
}

/// Writes nothing if there are none. `between` goes before them.
pub fn write_hosts(out: &mut dyn Write, between: &str, hosts: &[UnguardedHost]) -> io::Result<()> {
    if hosts.is_empty() {
        return Ok(());
    }
    let row = |host: &UnguardedHost| {
        let mut callers: Vec<_> = host.callers.iter().map(|caller| caller.name.as_str()).collect();
        if callers.len() > CALLERS_SHOWN {
            callers.splice(CALLERS_SHOWN.., ["and others"]);
        }
        vec![
            host.url.clone(),
            with_commas(host.calls),
            with_commas(host.tunnels),
            callers.join(", "),
        ]
    };
    out.write_all(between.as_bytes())?;
    let head = ["HOST NOT GUARDED", "CALLS", "TUNNELS", "CALLED BY"];
    aligned_columns(out, Align::Left, &head, hosts.iter().map(row).collect())
}
