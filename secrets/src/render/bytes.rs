//! Carries any bytes through the template engine, which knows only text.
//!
//! A byte that is not UTF-8 travels as one of 256 private-use characters. Real characters of that range travel
//! as their bytes, so the mapping loses nothing.

const FIRST: u32 = 0x10_FE00;
/// The most bytes of text that one byte becomes.
pub const WIDEST: usize = 4;

fn carried(c: char) -> Option<u8> {
    u32::from(c).checked_sub(FIRST)?.try_into().ok()
}

pub fn to_text(bytes: &[u8]) -> String {
    let carry = |byte: &u8| char::from_u32(FIRST + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match carried(c) {
                Some(_) => text.extend(c.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(carry)),
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(carry));
    }
    text
}

pub fn from_text(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match carried(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}
