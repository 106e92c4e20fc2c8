//! Commands, and the tagged data that a SmartCard-HSM keeps.

/// ISO 7816-4's command, in its short or its extended form.
pub struct Command<'a> {
    pub instruction: u8,
    pub parameters: [u8; 2],
    pub data: &'a [u8],
    /// The most bytes that the reply may have.
    pub expected: usize,
}

impl<'a> Command<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([_, instruction, first, second], body) = bytes.split_first_chunk()?;
        let (data, expected) = match *body {
            [] | [_] => (&body[..0], body),
            [0, _, _] => (&body[..0], &body[1..]),
            [0, high, low, ..] => body[3..].split_at_checked(number(&[high, low]))?,
            [length, ..] => body[1..].split_at_checked(length.into())?,
        };
        let expected = match number(expected) {
            0 if !expected.is_empty() => 1 << (8 * expected.len()),
            expected => expected,
        };
        Some(Self { instruction: *instruction, parameters: [*first, *second], data, expected })
    }
}

pub fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

pub fn tagged(tag: u16, parts: &[&[u8]]) -> Vec<u8> {
    let value = parts.concat();
    let [high, low] = (value.len() as u16).to_be_bytes();
    let length = match value.len() {
        0..128 => vec![low],
        128..256 => vec![0x81, low],
        _ => vec![0x82, high, low],
    };
    tag.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).chain(length).chain(value).collect()
}

/// The first value with this tag, among those that follow one another in `bytes`.
pub fn field(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let (tag, rest) = bytes.split_at_checked(if bytes.first()? & 0x1f == 0x1f { 2 } else { 1 })?;
        let (length, rest) = match rest.split_first()? {
            (long @ 0x81.., rest) => rest.split_at_checked(usize::from(long & 0x7f))?,
            _ => rest.split_at(1),
        };
        let (value, rest) = rest.split_at_checked(number(length))?;
        if number(tag) == usize::from(wanted) {
            return Some(value);
        }
        bytes = rest;
    }
}

/// A card-verifiable certificate request. Nothing checks its signatures, so they are zeros.
pub fn certificate_request(holder: &str, authority: &str, public_key: &[u8]) -> Vec<u8> {
    let (holder, signature) = (holder.as_bytes(), tagged(0x5f37, &[&[0; 64]]));
    let body =
        [tagged(0x5f29, &[&[0]]), tagged(0x42, &[authority.as_bytes()]), tagged(0x7f49, &[public_key])];
    let body = tagged(0x7f4e, &[&body.concat(), &tagged(0x5f20, &[holder])]);
    tagged(0x67, &[&tagged(0x7f21, &[&body, &signature]), &tagged(0x42, &[holder]), &signature])
}

/// PKCS#15's description of a private data object, whose value is in the file `value`.
pub fn data_descriptor(label: &str, application: &str, value: u16) -> Vec<u8> {
    let common = tagged(0x30, &[&tagged(0x0c, &[label.as_bytes()]), b"\x03\x02\x06\xc0\x04\x01\x01"]);
    let path = tagged(0xa1, &[&tagged(0x30, &[&tagged(0x04, &[&value.to_be_bytes()])])]);
    tagged(0x30, &[&common, &tagged(0x30, &[&tagged(0x0c, &[application.as_bytes()])]), &path])
}

pub fn label_in(descriptor: &[u8]) -> Option<String> {
    String::from_utf8(field(field(field(descriptor, 0x30)?, 0x30)?, 0x0c)?.into()).ok()
}
