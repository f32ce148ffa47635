//! Rates and times as the terminal and the page both show them.

use herdguard_logs::report::{Moment, Report, Timeline};

/// The seconds in the unit that shows a rate as more than nothing, and the unit's name.
pub fn unit(per_second: f64) -> (f64, &'static str) {
    match per_second {
        0.5.. => (1.0, "s"),
        0.01.. => (60.0, "min"),
        0.0002.. => (3600.0, "h"),
        _ => (86_400.0, "day"),
    }
}

pub fn shown(per_second: f64) -> String {
    let (seconds, name) = unit(per_second);
    if per_second > 0.0 { format!("{:.1}/{name}", per_second * seconds) } else { "0".to_owned() }
}

/// The rate of the busiest step, each second.
pub fn peak(timeline: &Timeline, counts: &[u64]) -> f64 {
    counts.iter().max().map_or(0.0, |&most| most as f64 / timeline.step_seconds)
}

/// What the peaks mean.
pub fn legend(report: &Report) -> String {
    let step = match report.timeline.step_seconds {
        seconds @ ..60.0 => format!("{seconds} s"),
        seconds @ ..3600.0 => format!("{} min", seconds / 60.0),
        seconds => format!("{} h", seconds / 3600.0),
    };
    format!("Peaks are over steps of {step}, and times are in {}", report.zone)
}

/// A time for an axis, with its date if the axis has several days.
pub fn label(timeline: &Timeline, moment: &Moment) -> String {
    let is_one_day = timeline.starts.last().is_none_or(|last| last.date == timeline.start.date);
    if is_one_day { moment.clock.clone() } else { moment.to_string() }
}
