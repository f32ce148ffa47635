//! Puts uPlot, which the dashboard embeds and the repository does not hold, into `OUT_DIR`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PACKAGE: &str = "node_modules/uplot";
const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];

/// Each file's place in the package, and its name in `OUT_DIR`.
const FILES: [(&str, &str); 3] = [
    ("dist/uPlot.esm.js", "uplot.js"),
    ("dist/uPlot.min.css", "uplot.css"),
    ("LICENSE", "uplot-licence.txt"),
];

fn main() -> io::Result<()> {
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    let (web, out) = (Path::new("web"), PathBuf::from(out));
    MANIFESTS.iter().for_each(|name| rerun_if_changed(&web.join(name)));

    let problem = embed(web, &out).err().map(|error| error.to_string()).unwrap_or_default();
    if !problem.is_empty() {
        println!("cargo:warning=the dashboard will have no charts, as uPlot is missing: {problem}");
        // A path that does not exist always counts as changed, so the next build tries again.
        rerun_if_changed(&out.join("never-written"));
        FILES.iter().try_for_each(|(_, name)| fs::write(out.join(name), ""))?;
    }
    fs::write(out.join("uplot-problem.txt"), problem)
}

fn rerun_if_changed(path: &Path) {
    println!("cargo:rerun-if-changed={}", path.display());
}

fn embed(web: &Path, out: &Path) -> io::Result<()> {
    let mut package = web.join(PACKAGE);
    if package.is_dir() {
        rerun_if_changed(&package);
    } else {
        package = install(web, &out.join("npm"))?;
    }
    FILES.iter().try_for_each(|(source, name)| {
        let copied =
            fs::read(package.join(source)).and_then(|text| fs::write(out.join(name), text));
        copied.map_err(|error| io::Error::other(format!("cannot copy its {source}: {error}")))
    })
}

/// A build script may write only to `OUT_DIR`, so npm works on a copy of the manifests.
fn install(web: &Path, folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    for name in MANIFESTS {
        fs::write(folder.join(name), fs::read(web.join(name))?)?;
    }
    let npm = Command::new("npm")
        .args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])
        // With npm's own timeouts, a build with no network would stall for minutes.
        .args(["--prefer-offline", "--fetch-retries=0", "--fetch-timeout=30000"])
        .current_dir(folder)
        .output()
        .map_err(|error| io::Error::other(format!("cannot run npm: {error}")))?;
    if !npm.status.success() {
        // Its words can name a private registry, so they go to the builder and not into the page.
        let said = String::from_utf8_lossy(&npm.stderr);
        said.lines().take(5).for_each(|line| println!("cargo:warning={line}"));
        return Err(io::Error::other(format!("`npm ci` failed ({})", npm.status)));
    }
    Ok(folder.join(PACKAGE))
}
