//! Estimates the memory that a document takes once it is parsed. Many short fields take far more than their text.

use std::io;

use serde::Serialize;

/// A field's or an element's place in its collection, and the allocator's share of its strings.
const ITEM_BYTES: usize = 96;

/// Counts JSON as it goes by, without parsing it.
#[derive(Default)]
pub struct Footprint {
    length: usize,
    /// Fields and elements, at every depth.
    pub items: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Footprint {
    pub fn of_json(json: &[u8]) -> Self {
        let mut footprint = Self::default();
        footprint.add(json);
        footprint
    }

    /// The bytes that this value holds.
    pub fn of<T: Serialize>(value: &T) -> usize {
        let mut footprint = Self::default();
        // What cannot be written is still counted as far as it goes.
        let _ = serde_json::to_writer(&mut footprint, value);
        size_of::<T>() + footprint.bytes()
    }

    /// The bytes that a map with keys and values of these lengths holds.
    pub fn of_entries(lengths: impl IntoIterator<Item = (usize, usize)>) -> usize {
        lengths.into_iter().map(|(key, value)| ITEM_BYTES + key + value).sum()
    }

    pub fn bytes(&self) -> usize {
        self.length + self.items * ITEM_BYTES
    }

    fn add(&mut self, json: &[u8]) {
        self.length += json.len();
        for byte in json {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                b',' | b'{' | b'[' if !self.is_in_string => self.items += 1,
                _ => {}
            }
        }
    }
}

impl io::Write for Footprint {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.add(json);
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marks_outside_strings_are_items() {
        for (json, items) in
            [(r#""a,b""#, 0), (r#"{"a": 1, "b": [2, 3]}"#, 4), (r#"{"a\",{": "\\", "b": ",,,"}"#, 2)]
        {
            assert_eq!(Footprint::of_json(json.as_bytes()).items, items, "{json}");
        }
    }
}
