//! What every command prints and how it ends. `println!` is avoided: it panics on a closed pipe.

use std::env;
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use herdguard_config::{ConfigError, Warning};
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Clean = 0,
    Findings = 1,
    CouldNotRun = 2,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Writes a command's result to stdout, and gives `exit` unless that fails. A reader that has
/// seen enough and closed the pipe is not a failure.
pub fn result(exit: Exit, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Exit {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            note(&format!("cannot write the result: {error}"));
            Exit::CouldNotRun
        }
        _ => exit,
    }
}

pub fn json(exit: Exit, report: &impl Serialize) -> Exit {
    result(exit, |out| {
        serde_json::to_writer_pretty(&mut *out, report)?;
        writeln!(out)
    })
}

/// Writes a line to stderr.
pub fn note(text: &str) {
    // If stderr fails, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Says why a command could not run.
pub fn could_not_run(error: impl Display) -> Exit {
    note(&format!("error: {error}"));
    Exit::CouldNotRun
}

/// Whether stderr may be coloured.
pub fn colour() -> bool {
    io::stderr().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn diagnostic(diagnostic: &dyn Diagnostic) {
    let theme =
        if colour() { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    // Unwrapped lines can be searched for, and the commands in them copied.
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
    let mut text = String::new();
    match handler.render_report(&mut text, diagnostic) {
        Ok(()) => note(&text),
        Err(_) => note(&diagnostic.to_string()),
    }
}

pub fn config_error(error: &ConfigError) {
    error.mistakes().iter().for_each(|mistake| diagnostic(mistake));
    error.omission().iter().for_each(|omission| note(omission));
}

pub fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", with_commas(count), if count == 1 { one } else { many })
}

/// `4999.85 RUB`, or the amount alone.
pub fn money(amount: &str, currency: Option<&str>) -> String {
    currency.map_or_else(|| amount.to_owned(), |currency| format!("{amount} {currency}"))
}

pub fn warnings(warnings: &[Warning]) {
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
}
