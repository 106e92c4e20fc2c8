//! Any objects in the Go operator's layout: a line each, `label=value`, or a bare label for an
//! unreadable one. A leading `!` makes it another program's.

#![no_main]

use std::collections::{BTreeMap, BTreeSet};

use hsm_fuzz::{
    Record, Value,
    format::old_layout::{OldObjects, read},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut by_label = BTreeMap::new();
    for line in text.lines().take(24) {
        let (line, by_go_operator) = line.strip_prefix('!').map_or((line, true), |line| (line, false));
        let (label, value) =
            line.split_once('=').map_or((line, None), |(label, value)| (label, Some(Value::new(value))));
        let new = || OldObjects { label: label.into(), values: Vec::new(), by_go_operator };
        by_label.entry(label).or_insert_with(new).values.push(value);
    }
    let objects: Vec<_> = by_label.into_values().collect();
    let layout = read(&objects);

    let mut claimed = BTreeSet::new();
    for (path, entry) in &layout.entries {
        assert!(entry.labels.iter().all(|(label, _)| claimed.insert(label)), "two paths claim one label");
        if let Some(record) = entry.record() {
            assert_eq!(Record::decode(record.encoded().expose()).as_ref(), Ok(record));
        }
        // Removing one path's objects, stopped at any point, must not change how another path reads.
        for adopt in [false, true] {
            let mut remaining = objects.clone();
            for label in entry.removable(path, adopt) {
                remaining.retain(|objects| objects.label != label);
                let after = read(&remaining).entries;
                let others = layout.entries.keys().chain(after.keys()).filter(|other| *other != path);
                for other in others {
                    let readings = [&layout.entries, &after]
                        .map(|entries| entries.get(other).map(|entry| &entry.reading));
                    assert_eq!(readings[0], readings[1], "removing {label} changed {other}");
                }
            }
        }
    }
});
