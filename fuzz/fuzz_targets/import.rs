//! Any bytes as a file of each format. What is accepted can be written, and has each path once.

#![no_main]

use std::collections::BTreeSet;

use hsm_fuzz::import::{Format, Options, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in [None, Some(Format::Env), Some(Format::Json), Some(Format::Yaml)] {
        let Ok(import) = parse("file".as_ref(), bytes, &Options { format, ..Options::default() }) else {
            continue;
        };
        let mut paths = BTreeSet::new();
        assert!(import.secrets.iter().all(|(path, content)| paths.insert(path) && content.check().is_ok()));
    }
});
