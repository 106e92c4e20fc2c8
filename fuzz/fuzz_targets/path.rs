//! Any text as a path. One that parses cannot leave its parent, and has a conflict copy that parses too.

#![no_main]

use hsm_fuzz::{SecretPath, Version};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(path) = text.parse::<SecretPath>() else { return };
    assert!(path.as_str() == text && text.is_ascii() && text.len() <= 512);
    assert!(path.segments().all(|segment| !["", ".", ".."].contains(&segment)));
    assert!(path.namespace().is_none_or(|namespace| path.is_under(&format!("ns/{namespace}"))));
    let copy = path.conflict(Version { clock: u64::MAX, write_id: u64::MAX });
    assert!(copy.is_conflict() && copy.as_str().parse() == Ok(copy.clone()));
});
