//! What a token says of itself without a login.

use crate::error::Loss;

#[derive(Debug, Clone)]
pub struct Description {
    pub identity: Identity,
    pub firmware: String,
    pub profile: &'static str,
    pub tries: Tries,
    /// Why it has no PIN, where that is not because it is new.
    pub loss: Option<Loss>,
}

/// All that tells tokens apart without a login. Look-alikes can share it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub label: String,
    pub manufacturer: String,
    pub model: String,
    pub serial: String,
    /// From the reader's name, where that shows all of it.
    pub usb_serial: Option<String>,
}

impl Identity {
    /// The serial by which a person chooses it. Every Pico has the same one of its own.
    pub fn best_serial(&self) -> &str {
        self.usb_serial.as_ref().unwrap_or(&self.serial)
    }
}

/// What the token's flags say of its user PIN.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tries {
    pub has_pin: bool,
    pub count_low: bool,
    pub final_try: bool,
    pub locked: bool,
}

impl Tries {
    /// Whether a wrong PIN was tried since the last right one.
    pub fn show_failure(self) -> bool {
        self.count_low || self.final_try || self.locked
    }
}
