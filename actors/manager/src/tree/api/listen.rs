//! Accepting connections, plain or TLS, with bounds on how many there are and how long they may idle.

use std::{
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router, middleware::AddExtension};
use futures::FutureExt;
use hsm_supervisor::{Outcome, describe};
use hyper::{
    server::conn::{http1, http2},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use super::{CertificateSource, Peer};

/// For each listener, so that a flood on one leaves descriptors for the others and for the agents.
const MAX_CONNECTIONS: usize = 512;
/// For the handshake, and for the next request's headers.
const PATIENCE: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);

trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send {}
impl<C: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send> Io for C {}

type Routes = AddExtension<Router, Peer>;

#[derive(Clone)]
pub struct Listener {
    pub routes: Router,
    pub tls: Option<CertificateSource>,
    pub http2: bool,
}

impl Listener {
    /// Serves until the process ends.
    pub fn spawn(self, socket: TcpListener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tokio::spawn(async move {
            while let Ok(place) = room.clone().acquire_owned().await {
                let Ok((stream, peer)) = socket.accept().await else {
                    // Such as a lack of descriptors, which passes.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let listener = self.clone();
                tokio::spawn(async move {
                    if let Err(error) = listener.admit(stream, peer).await {
                        tracing::debug!(%peer, error = describe(&*error), "connection ended");
                    }
                    drop(place);
                });
            }
        });
    }

    async fn admit(&self, stream: TcpStream, peer: SocketAddr) -> Outcome {
        stream.set_nodelay(true)?;
        let Some(source) = &self.tls else { return self.converse(Box::pin(stream), peer, false).await };
        let handshake = TlsAcceptor::from(source.current()?.server(self.http2)?).accept(stream);
        let stream = timeout(PATIENCE, handshake).await??;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.converse(Box::pin(stream), peer, http2).await
    }

    async fn converse(&self, mut stream: Pin<Box<dyn Io>>, peer: SocketAddr, http2: bool) -> Outcome {
        let routes = Extension(Peer(peer.ip().to_canonical())).layer(self.routes.clone());
        if http2 {
            return serve_http2(stream, routes, PATIENCE).await;
        }
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(128 << 10);
        builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes)).await?;
        // A client whose body was refused may still be sending it. Closing now would reset the connection, and
        // it would never read why.
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
        Ok(())
    }
}

/// hyper closes an idle HTTP/1 connection, but keeps an HTTP/2 one, and so its place, for ever.
async fn serve_http2(stream: Pin<Box<dyn Io>>, routes: Routes, patience: Duration) -> Outcome {
    let (routes, begun, at_work) = (TowerToHyperService::new(routes), Notify::new(), watch::Sender::new(()));
    let service = service_fn(|request| {
        begun.notify_one();
        let (working, reply) = (at_work.subscribe(), routes.call(request));
        reply.inspect(|_| drop(working))
    });
    let idle = async {
        while timeout(patience, begun.notified()).await.is_ok() {
            at_work.closed().await;
        }
    };
    let mut connection =
        pin!(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        ended = &mut connection => return Ok(ended?),
        () = idle => connection.as_mut().graceful_shutdown(),
    }
    Ok(timeout(patience, connection).await??)
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, routing::get};

    use super::*;

    const BRIEF: Duration = Duration::from_millis(20);

    fn slow_routes() -> Routes {
        let slow = Router::new().route("/", get(async || tokio::time::sleep(5 * BRIEF).await));
        Extension(Peer([127, 0, 0, 1].into())).layer(slow)
    }

    #[tokio::test]
    async fn a_client_that_never_speaks_http2_loses_its_place() {
        let (_silent, stream) = tokio::io::duplex(4096);
        assert!(serve_http2(Box::pin(stream), slow_routes(), BRIEF).await.is_err());
    }

    #[tokio::test]
    async fn an_http2_connection_lasts_through_a_slow_request_and_ends_when_idle() {
        let (near, far) = tokio::io::duplex(4096);
        let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(near));
        let (mut client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let reply =
            client.send_request(http::Request::get("https://localhost/").body(Body::empty()).unwrap());
        // The request is on its way before the server's clock starts.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        let (reply, _) = tokio::join!(reply, serve_http2(Box::pin(far), slow_routes(), BRIEF));
        assert_eq!(reply.unwrap().status(), 200);
    }
}
