//! The kernel's device announcements. They only prompt a scan, so a lost or forged one does no harm.

use std::convert::Infallible;
use std::io;

use hsm_supervisor::{Child, Outcome, Waker};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::UnixDatagram;

/// The kernel's own multicast group. udev's does not reach containers.
const KERNEL_GROUP: u32 = 1;

pub(crate) fn child(scanner: Waker) -> Child<Infallible> {
    Child::from_fn("uevents", move |cx| {
        match subscribe() {
            Ok(socket) => cx.run(relay(socket, scanner.clone())),
            Err(error) => {
                cx.report().troubled("Unavailable", format!("only the timer prompts scans: {error}"))
            }
        }
        Ok(())
    })
}

/// tokio has no netlink type, but `recv` is the same call on any datagram socket.
fn subscribe() -> io::Result<UnixDatagram> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        flags,
        Some(netlink::KOBJECT_UEVENT),
    )?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
    UnixDatagram::from_std(socket.into())
}

async fn relay(socket: UnixDatagram, scanner: Waker) -> Outcome {
    let mut buffer = vec![0; 8192];
    loop {
        match socket.recv(&mut buffer).await {
            Ok(length) if concerns_a_device_node(&buffer[..length]) => scanner.wake(),
            Ok(_) => {}
            // The queue overflowed, and what was lost may have mattered.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => scanner.wake(),
            Err(error) => return Err(error.into()),
        }
    }
}

/// A busy node announces many things, such as every pod's network interfaces.
fn concerns_a_device_node(event: &[u8]) -> bool {
    event.split(|byte| *byte == 0).any(|field| field.starts_with(b"DEVNAME="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_device_nodes_prompt_a_scan() {
        assert!(concerns_a_device_node(b"add@/devices/usb1/1-2\0SUBSYSTEM=usb\0DEVNAME=bus/usb/001/007\0"));
        assert!(!concerns_a_device_node(
            b"add@/devices/virtual/net/veth1\0SUBSYSTEM=net\0INTERFACE=DEVNAME=\0"
        ));
        assert!(!concerns_a_device_node(b""));
    }

    #[tokio::test]
    async fn a_failed_socket_ends_the_relay_and_is_not_read_again() {
        // A peer that closes with bytes unread resets the connection.
        let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        io::Write::write_all(&mut ours, b"x").unwrap();
        drop(theirs);
        ours.set_nonblocking(true).unwrap();
        let socket = UnixDatagram::from_std(std::os::fd::OwnedFd::from(ours).into()).unwrap();
        let ended = tokio::time::timeout(std::time::Duration::from_secs(10), relay(socket, Waker::default()));
        assert!(ended.await.unwrap().is_err());
    }
}
