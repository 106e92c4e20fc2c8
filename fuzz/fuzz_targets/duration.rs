//! Any text as a duration. One that parses is read back from its own spelling, to the millisecond.

#![no_main]

use hsm_fuzz::duration::{format, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(duration) = parse(text) else { return };
    assert_eq!(parse(&format(duration)).map(|again| again.as_millis()), Ok(duration.as_millis()));
});
