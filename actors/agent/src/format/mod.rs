//! The bytes on a token, as docs/format.md specifies them. Nothing here does I/O.

pub mod bundle;
pub mod cipher;
pub mod commit_mark;
pub mod header;
pub mod label;
pub mod old_layout;
pub mod page;

/// Bytes that are not what their place on the token calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the object is not well-formed")]
pub struct Malformed;

/// The first `N` bytes of the SHA-256 of `parts`, joined.
pub(crate) fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    let whole = context.finish();
    std::array::from_fn(|index| whole.as_ref()[index])
}
