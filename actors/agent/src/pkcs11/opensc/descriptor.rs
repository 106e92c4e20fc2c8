//! Reads PKCS#15's descriptions of objects, as far as their labels and their files.

use der::{Decode, ErrorKind, Reader, SliceReader, Tag, Tagged, asn1::AnyRef};

/// The values that follow one another inside `outer`.
fn children(outer: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(outer.value()).ok()?;
    std::iter::from_fn(|| (!reader.is_finished()).then(|| AnyRef::decode(&mut reader).ok())).collect()
}

fn first(outer: AnyRef<'_>) -> Option<AnyRef<'_>> {
    children(outer)?.first().copied()
}

fn parse(descriptor: &[u8]) -> Option<AnyRef<'_>> {
    AnyRef::decode(&mut SliceReader::new(descriptor).ok()?).ok()
}

/// Whether its writer was interrupted: it is empty, or shorter than it says.
pub fn is_unfinished(descriptor: &[u8]) -> bool {
    let decoded = SliceReader::new(descriptor).and_then(|mut reader| AnyRef::decode(&mut reader));
    decoded.is_err_and(|error| matches!(error.kind(), ErrorKind::Incomplete { .. }))
}

/// Of a key or a data object.
pub fn label(descriptor: &[u8]) -> Option<&str> {
    let label = first(first(parse(descriptor)?)?).filter(|label| label.tag() == Tag::Utf8String)?;
    str::from_utf8(label.value()).ok().filter(|label| !label.is_empty())
}

/// The file that holds a data object's value.
pub fn value_file(descriptor: &[u8]) -> Option<[u8; 2]> {
    let path = first(first(*children(parse(descriptor)?)?.last()?)?)?;
    path.value().last_chunk().copied().filter(|_| path.tag() == Tag::OctetString)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_descriptor_names_an_object() {
        let whole = b"\x30\x31\x30\x17\x0c\x0ehsmop:header:0\x03\x02\x06\xc0\x04\x01\x01\x30\x0e\x0c\x0chsm-operator\xa1\x06\x30\x04\x04\x02\xcd\x07";
        assert_eq!((label(whole), value_file(whole)), (Some("hsmop:header:0"), Some([0xcd, 7])));
        for length in 0..whole.len() {
            assert_eq!((label(&whole[..length]), value_file(&whole[..length])), (None, None));
            assert!(is_unfinished(&whole[..length]), "{length}");
        }
        assert!(!is_unfinished(whole));
    }
}
