//! Keeping a path under the upstream's URL.

use percent_encoding::percent_decode_str;

/// Whether `..`, in any spelling that a server might honour, leads above the path's start.
///
/// Servers differ on what parts segments: to one, `/a%2Fb` is two deep, and to another only one.
/// Some drop `;parameters` before they look for such marks. So every reading is tried.
pub fn climbs_out(path: &str) -> bool {
    if !percent_decode_str(path).decode_utf8_lossy().contains("..") {
        return false;
    }
    let path = path.to_ascii_lowercase();
    let bare: Vec<_> = path.split('/').map(without_parameters).collect();
    let mut readings = vec![bare.join("/"), path];
    for mark in ["\\", "%2f", "%5c"] {
        let marked = readings.iter().filter(|it| it.contains(mark));
        readings.extend(marked.map(|it| it.replace(mark, "/")).collect::<Vec<_>>());
    }
    readings.iter().any(|reading| depth(reading).is_none())
}

/// `None` if it is ever below zero.
fn depth(path: &str) -> Option<usize> {
    path.split('/').try_fold(0usize, |depth, segment| {
        match without_parameters(&percent_decode_str(segment).decode_utf8_lossy()) {
            ".." => depth.checked_sub(1),
            "" | "." => Some(depth),
            _ => Some(depth + 1),
        }
    })
}

fn without_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_leaves_the_base_climbs_out() {
        for path in ["/..", "/a/../../b", "/%2e%2E/b", "/a/..%2f..%2fb", "/..;x/b", "/.\\.."] {
            assert!(climbs_out(path), "{path}");
        }
        for path in ["", "/a/../b", "/a..b/...", "/a%2Fb", "/a%2Fb/..", "/a%2Fb%2F..%2F..%2Fc"] {
            assert!(!climbs_out(path), "{path}");
        }
    }

    #[test]
    fn a_mark_that_only_some_servers_take_for_a_slash_adds_no_depth() {
        for path in ["/a%2Fb/../..", "/a\\b/../..", "/a%5Cb/..%2F..", "/a;%2Fb/..%2F.."] {
            assert!(climbs_out(path), "{path}");
        }
    }
}
