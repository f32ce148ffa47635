//! How one guard finds another.
//!
//! A guard's socket is in Linux's abstract namespace. That needs no writable folder, leaves nothing
//! behind after a crash, and is seen by just the processes that see the same ports. The name lists
//! hashes of what identifies the guard, and ends in a random number, so no one can take it first.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use herdguard_config::{Config, Location};
use herdguard_runtime::driver::random_seed;
use xxhash_rust::xxh3::xxh3_64;

const PREFIX: &str = "herdguard/";

/// For a guard whose calls and admin API are at `addresses`.
pub fn choose(config: &Config, addresses: [SocketAddr; 2]) -> io::Result<String> {
    Ok(format!("\0{PREFIX}{}/{:016x}", keys(config, addresses).join("/"), random_seed()?))
}

/// The names that have a key in common with `config`, the best match first. Any user can make one.
pub fn find(config: &Config) -> io::Result<Vec<String>> {
    Ok(matching(&herdguard_os::abstract_names()?, &keys(config, [config.listen, config.admin])))
}

fn matching(names: &[String], keys: &[String]) -> Vec<String> {
    let rank = |name: &str| keys.iter().position(|key| name.split('/').any(|part| part == key));
    let mut found: Vec<_> = names
        .iter()
        .filter(|name| name.starts_with(PREFIX))
        .filter_map(|name| Some((rank(name)?, format!("\0{name}"))))
        .collect();
    // Each connection to a socket is listed under its name too.
    found.sort();
    found.dedup();
    found.into_iter().map(|(_, name)| name).collect()
}

/// What no two running guards have in common, the surest first. The default folder is left out,
/// since unrelated guards have the same one if their files are side by side.
fn keys(config: &Config, addresses: [SocketAddr; 2]) -> Vec<String> {
    let store = match &config.store {
        Location::Folder(folder) if config.store_is_written => Some(folder),
        _ => None,
    };
    let addresses = addresses.iter().filter(|address| address.port() != 0).map(ToString::to_string);
    let places = config.identifying_file.iter().chain(store).filter_map(|path| place(path));
    addresses.chain(places).map(|key| format!("{:016x}", xxh3_64(key.as_bytes()))).collect()
}

/// Containers can share ports and have different files at one path, so a folder goes by its inode.
/// The file itself cannot, as editors replace it.
fn place(path: &Path) -> Option<String> {
    let path = std::path::absolute(path).ok()?;
    let folder = fs::metadata(path.parent()?).ok()?;
    Some(format!("{}:{}/{}", folder.dev(), folder.ino(), path.file_name()?.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_are_listed_once_each_in_the_order_of_the_keys_that_they_match() {
        let names = ["herdguard/b/1", "herdguard/c/2", "other/a", "herdguard/a/3", "herdguard/b/1"];
        let found = matching(&names.map(str::to_owned), &["a".to_owned(), "b".to_owned()]);
        assert_eq!(found, ["\0herdguard/a/3", "\0herdguard/b/1"]);
    }
}
