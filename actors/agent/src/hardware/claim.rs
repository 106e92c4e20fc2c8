//! One process owns a token. A claim ends with its process, however that dies, and leaves no file.

use std::{
    fs::{File, TryLockError},
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::Path,
};

use ring::digest::{SHA256, digest};

use crate::error::TokenError;

pub struct Claim {
    _held: std::os::fd::OwnedFd,
}

impl Claim {
    /// A directory's lock also reaches into containers that mount it.
    pub fn directory(directory: &Path) -> Result<Self, TokenError> {
        let failed = |error| TokenError::Lock(format!("{}: {error}", directory.display()));
        let file = File::open(directory).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _held: file.into() }),
            Err(TryLockError::WouldBlock) => Err(TokenError::InUse),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// A name in Linux's abstract socket namespace, which all users share and only one can bind.
    pub fn name(of: &str) -> Result<Self, TokenError> {
        let name = format!("hsm-operator/{}", hex::encode(digest(&SHA256, of.as_bytes())));
        match SocketAddr::from_abstract_name(name).and_then(|address| UnixDatagram::bind_addr(&address)) {
            Ok(socket) => Ok(Self { _held: socket.into() }),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(TokenError::InUse),
            Err(error) => Err(TokenError::Lock(error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_holder_at_a_time() {
        let name = format!("test {:?}", hsm_proto::random_bytes::<16>());
        let first = Claim::name(&name).unwrap();
        assert_eq!(Claim::name(&name).err(), Some(TokenError::InUse));
        drop(first);
        assert!(Claim::name(&name).is_ok());
    }
}
