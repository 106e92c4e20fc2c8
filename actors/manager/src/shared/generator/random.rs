//! Random numbers that are good if either the token's generator or the system's is.

use hsm_proto::{RandomError, Value, random_bytes};
use ring::hmac;
use zeroize::Zeroizing;

/// How many bytes to ask of the token.
pub const SEED_BYTES: u32 = 32;

/// HMAC-SHA-256 in counter mode, keyed by both sources.
pub struct Random {
    key: hmac::Key,
    blocks: u64,
    unused: Zeroizing<Vec<u8>>,
}

impl Random {
    pub fn mixed_with(from_token: &Value) -> Result<Self, RandomError> {
        Ok(Self::from_seeds(&Zeroizing::new(random_bytes::<32>()?)[..], from_token.expose()))
    }

    pub fn from_seeds(system: &[u8], token: &[u8]) -> Self {
        let mixed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, system), token);
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, mixed.as_ref()),
            blocks: 0,
            unused: Zeroizing::default(),
        }
    }

    pub fn byte(&mut self) -> u8 {
        loop {
            if let Some(byte) = self.unused.pop() {
                return byte;
            }
            self.blocks += 1;
            self.unused.extend_from_slice(hmac::sign(&self.key, &self.blocks.to_be_bytes()).as_ref());
        }
    }

    /// Uniform from 0 to `highest`. A draw past it is thrown away, since a remainder would favour low numbers.
    pub fn up_to(&mut self, highest: usize) -> usize {
        let mask = usize::MAX.checked_shr(highest.leading_zeros()).unwrap_or(0);
        loop {
            let bytes = 0..mask.count_ones().div_ceil(8);
            let draw = bytes.fold(0, |draw, _| draw << 8 | usize::from(self.byte())) & mask;
            if draw <= highest {
                return draw;
            }
        }
    }
}
