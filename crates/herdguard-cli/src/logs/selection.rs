//! Opening logs, and the flags that choose among their lines. `logs` and `suggest` share them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use herdguard_logs::{Bound, Error, Fields, Input, Options};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

pub const STDIN: &str = "-";

#[derive(clap::Args)]
pub struct Selection {
    /// Leave out calls before this time, such as 09:41 or 2026-04-11T09:41:07Z
    #[arg(long, value_name = "TIME")]
    since: Option<Bound>,
    /// Leave out calls after this time
    #[arg(long, value_name = "TIME")]
    until: Option<Bound>,
    /// Read only lines that contain this text; repeat it to allow several
    #[arg(long = "match", value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    matches: Vec<String>,
    /// The zone of the report, and of times that state none, such as Europe/Berlin or +03:00
    #[arg(long, default_value = "UTC", value_parser = zone, allow_hyphen_values = true)]
    zone: TimeZone,
    /// The field or column that holds the time [default: found from the log]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    time_field: Option<String>,
    /// The field or column that holds the URL [default: found from the log]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    url_field: Option<String>,
    /// The field or column that holds the status [default: found from the log]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    status_field: Option<String>,
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    match text {
        "UTC" => Ok(TimeZone::UTC),
        _ => (DateTimeParser::new().parse_time_zone(text))
            .map_err(|_| "write a zone such as `Europe/Berlin`, or an offset such as `+03:00`"),
    }
}

impl Selection {
    pub fn narrows(&self) -> bool {
        self.since.is_some() || self.until.is_some() || !self.matches.is_empty()
    }

    pub fn names_fields(&self) -> bool {
        self.time_field.is_some() || self.url_field.is_some() || self.status_field.is_some()
    }

    /// `amend` adds a command's own options.
    pub fn read<T>(
        &self,
        files: &[PathBuf],
        amend: impl FnOnce(&mut Options),
        read: impl FnOnce(Vec<Input<'_>>, &Options) -> Result<T, Error>,
    ) -> Result<T, String> {
        let mut options = Options {
            since: self.since,
            until: self.until,
            matches: self.matches.clone(),
            key: None,
            fields: Fields {
                time: self.time_field.clone(),
                url: self.url_field.clone(),
                status: self.status_field.clone(),
            },
            zone: self.zone.clone(),
            price: None,
            now: Timestamp::now(),
        };
        amend(&mut options);
        let progress = progress(files);
        let result = read(files.iter().map(|file| input(file, &progress)).collect(), &options);
        progress.finish_and_clear();
        result.map_err(|error| error.to_string())
    }
}

fn input<'a>(path: &'a Path, progress: &'a ProgressBar) -> Input<'a> {
    let is_stdin = path == Path::new(STDIN);
    let open = move || -> io::Result<Box<dyn Read>> {
        Ok(match is_stdin {
            true => Box::new(progress.wrap_read(io::stdin())),
            false => Box::new(progress.wrap_read(File::open(path)?)),
        })
    };
    let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    Input { name, open: Box::new(open) }
}

/// It is drawn only on a terminal. The size of a pipe is not known, so that gets no bar.
fn progress(files: &[PathBuf]) -> ProgressBar {
    let size = |file| fs::metadata(file).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    let (progress, template) = match files.iter().map(size).sum() {
        Some(total) => {
            (ProgressBar::new(total), "reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}"),
    };
    progress.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}
