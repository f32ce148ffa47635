//! The page's files, embedded in the binary.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

macro_rules! own {
    ($name:literal) => {
        ($name, include_str!(concat!("../../web/src/", $name)))
    };
}

macro_rules! built {
    ($name:literal) => {
        ($name, include_str!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}

/// Why the build could not fetch uPlot. Empty if it could.
pub const CHARTS_PROBLEM: &str = built!("uplot-problem.txt").1;

const FILES: &[(&str, &str)] = &[
    own!("index.html"),
    own!("icon.svg"),
    own!("style.css"),
    own!("answers.js"),
    own!("api.js"),
    own!("burndown.js"),
    own!("calls.js"),
    own!("chart.js"),
    own!("choice.js"),
    own!("connection.js"),
    own!("controls.js"),
    own!("detail.js"),
    own!("dom.js"),
    own!("format.js"),
    own!("health.js"),
    own!("hosts.js"),
    own!("learned.js"),
    own!("lists.js"),
    own!("main.js"),
    own!("models.js"),
    own!("modes.js"),
    own!("notice.js"),
    own!("observed.js"),
    own!("pauses.js"),
    own!("quota.js"),
    own!("spend.js"),
    own!("standins.js"),
    own!("summary.js"),
    own!("timeline.js"),
    own!("top.js"),
    own!("traffic.js"),
    built!("uplot.js"),
    built!("uplot.css"),
    built!("uplot-licence.txt"),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == "index.html" { "/".to_owned() } else { format!("/assets/{name}") };
        router.route(&path, get(move || async move { ([(CONTENT_TYPE, media_type(name))], text) }))
    })
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_fetched_the_chart_library_and_its_licence() {
        assert_eq!(CHARTS_PROBLEM, "");
        assert!(FILES.iter().all(|(_, text)| !text.is_empty()));
    }
}
