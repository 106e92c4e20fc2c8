//! A PIN as a file or a Secret holds it. A stray byte would cost one of the token's few tries.

use hsm_proto::Pin;

use crate::import::decode_text;

/// None of these quotes the PIN.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PinError {
    #[error("it is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8")]
    NotText,
    #[error("it has several lines; leave only the PIN")]
    SeveralLines,
    #[error("the PIN starts or ends with a space or an invisible character; remove that")]
    Padded,
}

/// The one line of `saved` that is not blank. Empty if there is none.
pub fn read(saved: &[u8]) -> Result<Pin, PinError> {
    let text = decode_text(saved).map_err(|_| PinError::NotText)?;
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let line = lines.next().unwrap_or_default();
    let is_invisible = |c: char| c.is_whitespace() || c.is_control() || "\u{feff}\u{200b}".contains(c);
    if lines.next().is_some() {
        Err(PinError::SeveralLines)
    } else if line.starts_with(is_invisible) || line.ends_with(is_invisible) {
        Err(PinError::Padded)
    } else {
        Ok(Pin::new(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_reads_the_same_however_it_was_saved_or_the_cause_is_named() {
        for (saved, expected) in [
            (&b"12 34"[..], Ok("12 34")),
            (b"\xef\xbb\xbf1234\r\n\r\n", Ok("1234")),
            (b"\n1234\n \n", Ok("1234")),
            (b"1234\r", Ok("1234")),
            (b"\xff\xfe1\x002\0\r\0\n\0", Ok("12")),
            (b"\n", Ok("")),
            (b"1\x002\0", Err(PinError::NotText)),
            (b"1234 \n", Err(PinError::Padded)),
            (b"\xc2\xa01234", Err(PinError::Padded)),
            (b"# PIN\n1234\n", Err(PinError::SeveralLines)),
        ] {
            assert_eq!(read(saved), expected.map(Pin::new), "{saved:?}");
        }
    }
}
