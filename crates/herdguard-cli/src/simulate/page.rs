//! The report, as one page that needs no other file and runs no script.

use askama::Template;

use super::chart::Chart;
use super::report::{Report, time};

#[derive(Template)]
#[template(config = "src/simulate/askama.toml", path = "page.html")]
pub struct Page<'a> {
    report: &'a Report,
    chart: Chart,
    trouble_ends: String,
}

impl<'a> Page<'a> {
    pub fn new(report: &'a Report, chart: Chart) -> Self {
        Self { report, chart, trouble_ends: time(report.trouble_ends_ms) }
    }
}
