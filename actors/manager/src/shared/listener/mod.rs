//! Serves HTTP/1, plain or over TLS, with bounds on how many connections there are and how long they may idle.

mod certificate;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router};
use hsm_supervisor::{Context, Outcome, describe};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

pub use self::certificate::{Certificate, CertificateSource};

/// For each listener, so that a flood on one leaves descriptors for the others and for the agents.
const MAX_CONNECTIONS: usize = 512;
/// For the handshake, and for the next request's headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);

/// The address that a request came from.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// A port that is bound once, before the tree starts. So one that is taken ends the process, and a client that
/// connects while the server's actor restarts only waits.
#[derive(Clone)]
pub struct Listener {
    socket: Arc<TcpListener>,
    tls: Option<CertificateSource>,
    permits: Arc<Semaphore>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<CertificateSource>) -> Outcome<Self> {
        let socket = TcpListener::bind(address)
            .await
            .map_err(|error| format!("cannot listen on {address}: {error}"))?;
        Ok(Self { socket: Arc::new(socket), tls, permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)) })
    }

    pub fn without_connection_limit(self) -> Self {
        Self { permits: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)), ..self }
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Accepts connections until the actor ends. Those it has accepted outlive it, so that a restart cuts off no
    /// request, not even the one that asked for it.
    pub fn serve(&self, routes: Router, cx: &mut Context) -> Outcome {
        cx.run(self.clone().accept(routes));
        cx.report().healthy("Serving");
        Ok(())
    }

    async fn accept(self, routes: Router) -> Outcome {
        loop {
            let permit = self.permits.clone().acquire_owned().await?;
            let Ok((stream, peer)) = self.socket.accept().await else {
                // A transient error, such as a lack of file descriptors.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let connection = serve_connection(stream, peer, self.tls.clone(), routes.clone());
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%peer, error = describe(&*error), "connection ended");
                }
                drop(permit);
            });
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<CertificateSource>,
    routes: Router,
) -> Outcome {
    stream.set_nodelay(true)?;
    let Some(source) = tls else { return serve_http(stream, peer, routes).await };
    let handshake = TlsAcceptor::from(source.current()?.server()?).accept(stream);
    let stream = timeout(IDLE_TIMEOUT, handshake).await??;
    serve_http(stream, peer, routes).await
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    routes: Router,
) -> Outcome {
    let routes = Extension(Peer(peer.ip().to_canonical())).layer(routes);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(128 << 10);
    builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes)).await?;
    // A client whose body was refused may still be sending it. Closing now would reset the connection, and
    // it would never read why.
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}
