//! The `id` by which receivers tell one alert from another.

use herdguard_core::Fingerprint;
use xxhash_rust::xxh3::xxh3_64;

use super::report::Id;
use crate::access_log::RequestIds;

/// The same on every instance of a fleet. The key of an alert that names a request is a hash of
/// that request, secrets included, so it goes through the fleet's keyed hash first.
pub fn public_id(id: &Id, names_request: bool, request_ids: &RequestIds) -> String {
    let key = match id.key {
        key @ 1.. if names_request => request_ids.of(Fingerprint(key)),
        key => key.to_string(),
    };
    digest(&[&id.upstream, &id.rule, id.route.as_deref().unwrap_or_default(), &key])
}

/// Guards of different versions must agree on this, so it cannot change.
pub fn digest(parts: &[&str]) -> String {
    format!("{:016x}", xxh3_64(parts.join("\n").as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::super::report::example;
    use super::*;

    #[test]
    fn every_part_of_an_alerts_identity_changes_its_id() {
        let (first, keys) = (example("a", 1).0, RequestIds::new().unwrap());
        let all = [
            Id { upstream: "b".into(), ..first.clone() },
            Id { rule: "timeouts".into(), ..first.clone() },
            Id { route: Some("search".into()), ..first.clone() },
            Id { key: 2, ..first.clone() },
            first,
        ];
        for names_request in [false, true] {
            let ids: HashSet<_> =
                all.iter().map(|id| public_id(id, names_request, &keys)).collect();
            assert_eq!(ids.len(), all.len());
        }
    }

    #[test]
    fn only_the_id_of_a_request_depends_on_the_fleets_secret() {
        let (id, keys) = (example("a", 1).0, [(); 2].map(|()| RequestIds::new().unwrap()));
        assert_eq!(public_id(&id, false, &keys[0]), public_id(&id, false, &keys[1]));
        assert_ne!(public_id(&id, true, &keys[0]), public_id(&id, true, &keys[1]));
    }
}
