//! The first line of a sealed value, which says where it may be opened.

use std::fmt;

use super::SealError;

const PREFIX: &str = "hsm.j5t.io/sealed/v1 ";
/// More than the prefix, a kind, a namespace, a name and a key.
pub const MAX_LINE_BYTES: usize = 1024;

/// The resource that a value is sealed for. No part of it, nor a key, can have a `/`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// `None` for a ClusterHSMSecret.
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "HSMSecret/{namespace}/{}", self.name),
            None => write!(f, "ClusterHSMSecret/{}", self.name),
        }
    }
}

impl Holder {
    pub(super) fn line(&self, key: &str) -> String {
        format!("{PREFIX}{self}/{key}\n")
    }
}

/// Says which part differs, and never what the line has: the file may be someone else's.
pub fn check(line: &[u8], holders: &[Holder], key: &str) -> Result<(), SealError> {
    if holders.iter().any(|holder| holder.line(key).as_bytes() == line) {
        return Ok(());
    }
    let place = str::from_utf8(line).ok().and_then(|line| line.strip_prefix(PREFIX)?.strip_suffix('\n'));
    let (namespace, name) = match Vec::from_iter(place.unwrap_or_default().split('/'))[..] {
        ["HSMSecret", namespace, name, _] => (Some(namespace), name),
        ["ClusterHSMSecret", name, _] => (None, name),
        _ => return Err(SealError::Unbound),
    };
    let of_its_kind = holders.iter().find(|holder| holder.namespace.is_some() == namespace.is_some());
    Err(SealError::Misplaced(match of_its_kind {
        None if namespace.is_none() => "a ClusterHSMSecret, which this resource is not from",
        None => "an HSMSecret",
        Some(holder) if holder.namespace.as_deref() != namespace => "another namespace",
        Some(holder) if holder.name != name => "another name",
        Some(_) => "another key",
    }))
}
