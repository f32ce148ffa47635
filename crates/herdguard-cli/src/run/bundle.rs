//! One file with the guard's CA and all that was trusted before, since most CA variables replace a
//! client's roots and do not add to them.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::output;

/// Debian, Arch and Alpine; Fedora; SUSE; macOS and the BSDs.
const SYSTEM: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// Nothing else of a file is copied, as it may also hold a key.
fn certificates(text: &str) -> impl Iterator<Item = &str> {
    text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim()))
}

/// Returns the certificates, each in base64.
pub fn write(
    path: &Path,
    own: &str,
    trusted: impl Iterator<Item = PathBuf>,
) -> io::Result<Vec<String>> {
    let system = SYSTEM.iter().map(PathBuf::from).find(|file| file.is_file());
    let mut all: Vec<_> = certificates(own).map(str::to_owned).collect();
    let (own, mut files, mut seen) = (all.len(), HashSet::new(), HashSet::new());
    for file in trusted.chain(system).filter(|file| file.is_file() && files.insert(file.clone())) {
        let Ok(bytes) = fs::read(&file) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        // An earlier version of this bundle starts with a CA that may be for other hosts.
        let found = certificates(&text).skip(if file == path { own } else { 0 }).map(str::to_owned);
        all.extend(found.filter(|each| seen.insert(each.clone())));
    }
    if all.len() == own {
        output::note(
            "warning: found no public roots, so only the upstreams will be trusted; install \
             ca-certificates, or set SSL_CERT_FILE",
        );
    }
    let text: String = all.iter().map(|each| format!("{BEGIN}\n{each}\n{END}\n")).collect();
    replace(path, text.as_bytes())?;
    Ok(all)
}

/// A program that is starting meanwhile reads the old file or the new one, never a part.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    // The program may change to another user.
    file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
    Ok(file.persist(path).map(drop)?)
}
