//! The audit of one file: its findings are safe to print, and move with their lines. The input is
//! a line with the file's extension, and then the file.

#![no_main]

use std::io::Write;

use herdguard_audit::{Report, audit};
use herdguard_fuzz::cut;
use tempfile::NamedTempFile;

const EXTENSIONS: [&str; 10] =
    ["py", "js", "ts", "tsx", "go", "yaml", "json", "toml", "properties", "env"];

fn report(extension: &str, source: &[u8]) -> Report {
    let mut file = NamedTempFile::with_suffix(format!(".{extension}")).unwrap();
    file.write_all(source).unwrap();
    audit(&[file.path().to_owned()]).unwrap()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (first, rest) = cut(input, b"\n");
    let (extension, source) = match EXTENSIONS.iter().find(|it| it.as_bytes() == first) {
        Some(extension) => (*extension, rest),
        None => (EXTENSIONS[input.len() % EXTENSIONS.len()], input),
    };
    let found = report(extension, source);
    assert_eq!(found.files + found.skipped.len(), 1);
    for finding in &found.findings {
        assert!((1..=found.lines).contains(&finding.line), "{finding:?}");
        for text in [&finding.code, &finding.message, &finding.fix] {
            assert!(
                !text.contains(|it: char| it.is_control() && !"\t\n".contains(it)),
                "{finding:?}"
            );
        }
    }

    // How a grammar recovers from a fault depends on where it is, and a BOM or `#!` must be first.
    let is_sound = found.partial.is_empty() && source.is_ascii() && !source.starts_with(b"#!");
    if is_sound && !found.findings.is_empty() {
        let places = |report: &Report, above: usize| -> Vec<_> {
            report.findings.iter().map(|it| (it.line - above, it.rule.name())).collect()
        };
        assert_eq!(places(&report(extension, &[b"\r\n", source].concat()), 1), places(&found, 0));
    }
});
