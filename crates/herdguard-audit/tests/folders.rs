//! Which files of a folder are read.
#![cfg(test)]

use std::fs;
use std::path::Path;

use herdguard_audit::audit;

#[test]
fn a_named_folder_is_read_however_it_is_ignored() {
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ignored-folders");
    for (name, content) in [
        (".gitignore", "build/\nout/*\nlocal.env\n"),
        ("build/app.env", "RETRIES=-1\n"),
        ("out/deep/app.env", "RETRIES=-1\n"),
        ("cache/.gitignore", "*\n"),
        ("cache/app.env", "RETRIES=-1\n"),
        ("src/app.py", "x = 1\n"),
        ("src/local.env", "RETRIES=-1\n"),
    ] {
        let path = project.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    for (folder, findings) in [("build", 1), ("out", 1), ("cache", 1), ("src", 0), (".", 0)] {
        let report = audit(&[project.join(folder)]).unwrap();
        assert_eq!((report.files, report.findings.len()), (1, findings), "{folder}");
    }
}
