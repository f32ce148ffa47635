//! Finds the files under the given paths, and audits them on every core.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use ignore::WalkBuilder;
use serde::Serialize;

use crate::file::{self, Audited, FileKind};
use crate::finding::{Finding, Refusal, Severity};
use crate::{decisions, names};

const MAX_FILE: u64 = 2 << 20;
/// Ample for the deepest tree that is accepted, in a debug build too.
const STACK_BYTES: usize = 32 << 20;
const MAX_THREADS: usize = 16;
const FOREIGN_FOLDERS: &[&str] =
    &[".git", ".hg", ".tox", ".venv", "venv", "node_modules", "site-packages", "vendor"];
const GENERATED_ENDINGS: &[&str] =
    &[".min.js", ".d.ts", ".d.mts", ".d.cts", "-lock.json", "-lock.yaml"];

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// In order of file and line.
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    /// Files that were audited but for the parts that do not parse, or have too many paths.
    pub partial: Vec<Skipped>,
    /// Source files in other languages, with the most common first.
    pub unread: Vec<Unread>,
    /// Files audited, which leaves out those skipped.
    pub files: usize,
    pub lines: usize,
    /// Findings that an ignore comment silenced.
    pub ignored: usize,
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub file: String,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Unread {
    pub language: &'static str,
    pub files: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Path { path: PathBuf, source: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// Audits files and folders. One that is named is read even if `.gitignore` lists it.
pub fn audit(paths: &[PathBuf]) -> Result<Report, Error> {
    let mut report = Report::default();
    let (mut files, mut others) = (Vec::new(), BTreeSet::new());
    for path in paths {
        let metadata =
            fs::metadata(path).map_err(|source| Error::Path { path: path.clone(), source })?;
        if metadata.is_dir() {
            walk(path, &mut files, &mut others, &mut report.skipped);
        } else {
            files.push(path.clone());
            others.insert(plain(path).to_owned());
        }
    }
    files.sort_by(|a, b| plain(a).cmp(plain(b)));
    files.dedup_by(|a, b| plain(a) == plain(b));

    for (path, outcome) in audit_all(&files)? {
        match outcome {
            Ok(mut audited) => {
                if !audited.findings.is_empty() && names::is_test(within_project(path, paths)) {
                    for finding in &mut audited.findings {
                        finding.severity = Severity::Low;
                    }
                }
                if let Some(gap) = audited.gap {
                    let reason = format!("was read in part: {gap}");
                    report.partial.push(Skipped { file: name(path), reason });
                }
                report.findings.extend(audited.findings);
                report.files += 1;
                report.lines += audited.lines;
                report.ignored += audited.ignored;
            }
            Err(refusal) => {
                report.skipped.push(Skipped { file: name(path), reason: refusal.to_string() });
            }
        }
    }
    decisions::number(&mut report.findings);
    report.unread = count_languages(&others);
    Ok(report)
}

/// The folders above an absolute path, or above the working folder, are no part of the project.
fn within_project<'p>(file: &'p Path, roots: &[PathBuf]) -> &'p Path {
    if !file.has_root() && !file.starts_with("..") {
        return file;
    }
    let inner = roots.iter().filter_map(|root| file.strip_prefix(root).ok());
    let inner = inner
        .filter(|inner| !inner.as_os_str().is_empty())
        .max_by_key(|inner| inner.as_os_str().len());
    inner.or(file.file_name().map(Path::new)).unwrap_or(file)
}

fn count_languages(files: &BTreeSet<PathBuf>) -> Vec<Unread> {
    let mut counts = BTreeMap::new();
    for language in files.iter().filter_map(|file| names::unread_language(file)) {
        *counts.entry(language).or_default() += 1;
    }
    let mut unread: Vec<_> =
        counts.into_iter().map(|(language, files)| Unread { language, files }).collect();
    unread.sort_by_key(|unread| Reverse(unread.files));
    unread
}

fn plain(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

fn name(path: &Path) -> String {
    plain(path).to_string_lossy().into_owned()
}

/// Whether a rule such as `build/*` hides all that is in a folder, and so the folder itself.
fn is_ignored(folder: &Path) -> bool {
    let entries =
        WalkBuilder::new(folder).hidden(false).require_git(false).max_depth(Some(1)).build();
    // `.gitignore` and `.gitkeep` are there only to keep the folder.
    entries.flatten().skip(1).all(|entry| entry.file_name().to_string_lossy().starts_with(".git"))
}

fn walk(
    root: &Path,
    files: &mut Vec<PathBuf>,
    others: &mut BTreeSet<PathBuf>,
    skipped: &mut Vec<Skipped>,
) {
    let entries = WalkBuilder::new(root)
        .standard_filters(!is_ignored(root))
        // `.env` is a hidden file.
        .hidden(false)
        .require_git(false)
        .filter_entry(|entry| {
            let name = entry.file_name().to_string_lossy();
            !FOREIGN_FOLDERS.contains(&&*name)
                && !GENERATED_ENDINGS.iter().any(|ending| name.ends_with(ending))
        })
        .build();
    for entry in entries {
        match entry {
            Ok(entry) => {
                let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
                if is_file && FileKind::of(entry.path()).is_some() {
                    files.push(entry.into_path());
                } else if is_file && names::unread_language(entry.path()).is_some() {
                    others.insert(plain(entry.path()).to_owned());
                }
            }
            Err(error) => skipped
                .push(Skipped { file: name(root), reason: format!("was read in part: {error}") }),
        }
    }
}

type Outcome<'a> = (&'a PathBuf, Result<Audited, Refusal>);

fn audit_all(files: &[PathBuf]) -> Result<Vec<Outcome<'_>>, Error> {
    // One language at a time keeps its grammar's tables in the processor's cache.
    let mut queue: Vec<_> = files.iter().collect();
    queue.sort_by_cached_key(|path| path.extension());
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::from_fn(|| queue.get(next.fetch_add(1, Ordering::Relaxed)).copied())
            .map(|path| (path, audit_file(path)))
            .collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        let workers = (0..threads)
            .map(|_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work))
            .collect::<io::Result<Vec<_>>>()
            .map_err(Error::Thread)?;
        let mut outcomes = Vec::with_capacity(files.len());
        for worker in workers {
            outcomes.extend(worker.join().unwrap_or_else(|bug| std::panic::resume_unwind(bug)));
        }
        outcomes.sort_by_key(|(path, _)| plain(path));
        Ok(outcomes)
    })
}

fn audit_file(path: &Path) -> Result<Audited, Refusal> {
    let kind = FileKind::of(path).ok_or(Refusal::Unsupported)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(Refusal::TooLarge);
    }
    file::audit(&name(path), kind, &bytes)
}
