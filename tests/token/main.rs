//! The agent and the offline tool as real processes, on real modules and on the strict token.

// Helpers outside `#[test]` functions fail their test in the same way.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
mod backup;
mod blank;
mod brought_files;
mod calls;
mod commands;
mod copies;
mod crash;
mod damage;
mod golden;
mod history;
mod kills;
mod kms;
mod large;
mod modules;
mod offline;
mod old_layout;
mod pins;
mod reset;
mod served;
mod softhsm_crash;
mod tpm;
