//! Numbers the findings, so that those from one choice in the code share a number.

use std::collections::{BTreeMap, HashMap};

use crate::finding::{Finding, Rule};

/// A place is a loop or a policy. Places in one file that have the same findings, on the same code,
/// are one decision that was copied.
pub fn number(findings: &mut [Finding]) {
    let mut count = 0;
    for in_file in findings.chunk_by_mut(|a, b| a.file == b.file) {
        let mut places: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, finding) in in_file.iter().enumerate() {
            places.entry((finding.head, finding.severity)).or_default().push(index);
        }
        let mut known = HashMap::new();
        for ((_, severity), members) in places {
            let describe = |&index: &usize| {
                let Finding { rule, message, code, .. } = &in_file[index];
                // Each call without a timeout has its own arguments.
                (*rule, message.clone(), (*rule != Rule::NoTimeout).then(|| code.clone()))
            };
            let key = (severity, members.iter().map(describe).collect::<Vec<_>>());
            let decision = *known.entry(key).or_insert_with(|| {
                count += 1;
                count
            });
            for index in members {
                in_file[index].decision = decision;
            }
        }
    }
}
