//! An accepted connection, whose writes fail if the client stops reading.

use std::{
    io::{self, IoSlice},
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use crate::{Protection, Slot};

/// What the kernel queues for a client that does not read. It counts against the container's memory.
const UNSENT_BYTES: u32 = 32 << 10;
/// A client that keeps us waiting must take this much within the timeout. A byte now and then is not enough.
const HEADWAY_BYTES: usize = 256 << 10;

pub struct Connection {
    stream: TcpStream,
    pub(crate) peer: IpAddr,
    pub(crate) slot: Slot,
    protection: Option<Protection>,
    timeout: Duration,
    /// Set when a write first has to wait, with the bytes written since.
    stalled: Option<(Pin<Box<Sleep>>, usize)>,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream, peer: IpAddr, slot: Slot, timeout: Duration) -> Self {
        // These fail only on a connection that has ended, which its first read then shows.
        let _ = (stream.set_nodelay(true), SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES));
        Self { stream, peer, slot, protection: None, timeout, stalled: None }
    }

    /// Lets it keep its slot for as long as it stays.
    pub(crate) fn trust(&mut self) {
        self.protection = Some(self.slot.protect());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.stalled.is_some() {
            // After an orderly close, the kernel would keep what is unsent for minutes.
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, stalled, timeout, .. } = &mut *self;
        let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(cx, slices)? else {
            let (deadline, _) = stalled.get_or_insert_with(|| (Box::pin(sleep(*timeout)), 0));
            ready!(deadline.as_mut().poll(cx));
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client does not read")));
        };
        stalled.take_if(|(_, since)| {
            *since += written;
            *since >= HEADWAY_BYTES
        });
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A server flushes when it has written all that it had, so the client has caught up.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stalled = None;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
