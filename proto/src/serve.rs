//! Serving gRPC on any kind of connection. With one type for all, the server is compiled once.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::{
    Error,
    server::{Connected, Router},
};

type Serving = BoxFuture<'static, Result<(), Error>>;

pub fn serve<C: AsyncRead + AsyncWrite + Send + 'static>(
    router: Router,
    connections: impl Stream<Item = io::Result<C>> + Send + 'static,
) -> Serving {
    serve_erased(router, connections.map_ok(|connection| Connection(Box::pin(connection))).boxed())
}

fn serve_erased(router: Router, connections: BoxStream<'static, io::Result<Connection>>) -> Serving {
    router.serve_with_incoming(connections).boxed()
}

/// A connection of any kind.
pub trait Io: AsyncRead + AsyncWrite + Send {}
impl<C: AsyncRead + AsyncWrite + Send> Io for C {}

struct Connection(Pin<Box<dyn Io>>);

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(cx)
    }
}
