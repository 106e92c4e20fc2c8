//! A bound port.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hsm_supervisor::Outcome;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::{connection::Connection, slots::Slots};

/// The most that Linux allows by default. A client that finds the backlog full waits a second or more.
const BACKLOG: i32 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    /// How long a new connection is safe from eviction. A flood is taken in at `connections` in each such period.
    pub grace: Duration,
    /// For the TLS handshake, for the next request's headers, and for a write that makes no headway.
    pub timeout: Duration,
    pub header_bytes: usize,
}

impl Limits {
    /// For the REST API, whose bearer tokens can list hundreds of groups.
    pub const API: Self = Self {
        connections: 256,
        grace: Duration::from_millis(100),
        timeout: Duration::from_secs(30),
        header_bytes: 32 << 10,
    };
    pub const METRICS: Self = Self { connections: 64, grace: Duration::from_millis(25), ..Self::API };
    /// The kubelet waits a few seconds, and kills a pod that keeps it waiting. So a flood must not hold up the backlog.
    pub const PROBES: Self = Self {
        connections: 128,
        grace: Duration::from_millis(5),
        timeout: Duration::from_secs(10),
        header_bytes: 8 << 10,
    };
    pub const GRPC: Self = Self { grace: Duration::from_millis(25), ..Self::PROBES };
}

/// It is bound once, before the tree starts. So one that is taken ends the process, and a client that connects while
/// the server's actor restarts only waits.
#[derive(Clone)]
pub struct Port {
    socket: Arc<TcpListener>,
    slots: Arc<Slots>,
    pub(crate) limits: Limits,
}

impl Port {
    /// `::` means every address of both families, or of IPv4 where the kernel has no other.
    pub fn bind(address: SocketAddr, limits: Limits) -> Outcome<Self> {
        Ok(Self { socket: listen(address)?, slots: Slots::new(limits.connections, limits.grace), limits })
    }

    /// The same port on a further address. The two share their slots.
    pub fn also_on(&self, address: IpAddr) -> Outcome<Self> {
        Ok(Self { socket: listen((address, self.address()?.port()).into())?, ..self.clone() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(crate) async fn accept(&self) -> Connection {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    let peer = peer.ip().to_canonical();
                    return Connection::new(stream, peer, self.slots.take(peer).await, self.limits.timeout);
                }
                // A transient error, such as a lack of file descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn listen(address: SocketAddr) -> Outcome<Arc<TcpListener>> {
    let lacks_ipv6 = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT);
    let bound = match bind(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        other => other,
    };
    Ok(Arc::new(bound.map_err(|error| format!("cannot listen on {address}: {error}"))?))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        // The default depends on a sysctl.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
