//! A name in the Lease that no running process shares, and that a restarted one gets back.

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixDatagram},
};

use hsm_proto::naming::short_hash;

const SEATS: u32 = 64;

/// The name is this process's for as long as it keeps the seat.
pub struct Seat {
    pub name: String,
    /// An abstract socket is a lock that needs no file, and that ends with its process. Nothing reads it.
    _lock: UnixDatagram,
}

impl Seat {
    /// The first that is free. `None` where this machine cannot be told from another.
    pub fn take(namespace: &str) -> Option<Self> {
        // Such a lock holds within one network namespace of one boot, so the name says which.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let network = std::fs::read_link("/proc/self/ns/net").ok()?;
        let place = short_hash(&format!("{boot} {} {namespace}", network.display()), 16);
        (1..=SEATS).map(|number| format!("standalone-{place}-{number}")).find_map(|name| {
            let lock = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok()?;
            Some(Self { name, _lock: lock })
        })
    }
}
