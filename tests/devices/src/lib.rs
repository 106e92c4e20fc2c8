//! Devices in software, so that tests can run the real software that drives them.
//!
//! A [`Machine`] has Debian 13's token software. On it, [`Readers`] is pcscd with a vpcd reader for each
//! [`Card`]. A [`YubiHsm`] answers Yubico's module as a connector does.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod card;
mod curve;
mod machine;
mod readers;
mod yubihsm;

use std::time::{Duration, Instant};

pub use card::{CARD_PIN, CARD_SO_PIN, Card, Chip, Counts, Effect, Model, instruction};
pub use machine::Machine;
pub use readers::Readers;
pub use yubihsm::{Capability, Device, YUBIHSM_PIN, YubiHsm};

/// For code that is not async.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}
