//! Serves HTTP/1 on a port, plain or over TLS.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{Extension, Router};
use hsm_supervisor::{Context, Outcome, describe};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::{Port, Slot, connection::Connection};

const LINGER: Duration = Duration::from_secs(5);
/// One TLS record.
const TLS_BUFFER_BYTES: usize = 16 << 10;

/// The address that a request came from. Each request has it as an extension.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

type Configure = dyn Fn() -> Outcome<Arc<ServerConfig>> + Send + Sync;

#[derive(Clone)]
pub struct Http {
    port: Port,
    tls: Option<Arc<Configure>>,
}

impl Http {
    pub fn plain(port: Port) -> Self {
        Self { port, tls: None }
    }

    /// `configure` is asked at each connection, so a renewal needs no restart.
    pub fn over_tls(
        port: Port,
        configure: impl Fn() -> Outcome<Arc<ServerConfig>> + Send + Sync + 'static,
    ) -> Self {
        Self { port, tls: Some(Arc::new(configure)) }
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
            let (connection, server, routes) = (self.port.accept().await, self.clone(), routes.clone());
            let (peer, slot) = (connection.peer, connection.slot.clone());
            tokio::spawn(async move {
                if let Some(Err(error)) = slot.until_evicted(server.open(connection, routes)).await {
                    tracing::debug!(%peer, error = describe(&*error), "connection ended");
                }
            });
        }
    }

    async fn open(&self, connection: Connection, routes: Router) -> Outcome {
        let client = (Peer(connection.peer), connection.slot.clone());
        let Some(configure) = &self.tls else { return self.answer(connection, client, routes).await };
        let handshake = TlsAcceptor::from(configure()?)
            .accept_with(connection, |session| session.set_buffer_limit(Some(TLS_BUFFER_BYTES)));
        self.answer(timeout(self.port.limits.timeout, handshake).await??, client, routes).await
    }

    async fn answer(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        (peer, slot): (Peer, Slot),
        routes: Router,
    ) -> Outcome {
        let (limits, routes) = (self.port.limits, Extension(peer).layer(Extension(slot).layer(routes)));
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(limits.timeout)
            .max_buf_size(limits.header_bytes);
        builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes)).await?;
        // A client whose body was refused may still be sending it. Closing now would reset the connection, and
        // it would never read why.
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
        Ok(())
    }
}
