//! Accepting connections, plain or TLS, with bounds on how many there are and how long they may idle.

use std::{net::SocketAddr, path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use axum::{Extension, Router};
use hsm_proto::{Io, Value, tls::provider};
use hsm_supervisor::{Outcome, describe};
use hyper::server::conn::{http1, http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use super::Peer;

/// For each listener, so that a flood on one leaves descriptors for the others and for the agents.
const MAX_CONNECTIONS: usize = 512;
/// For the handshake, and for the next request's headers.
const PATIENCE: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);

/// In PEM.
pub struct Certificate {
    pub chain: Vec<u8>,
    pub key: Value,
    pub authority: Vec<u8>,
}

/// Asked at each connection, so a renewal needs no restart.
#[derive(Clone)]
pub enum CertificateSource {
    Managed(Arc<dyn Fn() -> Option<Certificate> + Send + Sync>),
    Files { chain: PathBuf, key: PathBuf },
}

impl CertificateSource {
    pub fn current(&self) -> Outcome<Certificate> {
        let read = |file: &PathBuf| {
            std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))
        };
        match self {
            Self::Managed(current) => Ok(current().ok_or("the certificate has not been issued yet")?),
            Self::Files { chain, key } => {
                Ok(Certificate { chain: read(chain)?, key: Value::new(read(key)?), authority: Vec::new() })
            }
        }
    }
}

impl Certificate {
    pub fn server(&self, http2: bool) -> Outcome<Arc<ServerConfig>> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose()).map_err(|_| "the TLS key is not PEM")?;
        let builder =
            ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        Ok(Arc::new(config))
    }

    pub(super) fn client(&self) -> Outcome<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.authority).flatten());
        let builder =
            ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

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
        let stream = tokio::time::timeout(PATIENCE, handshake).await??;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.converse(Box::pin(stream), peer, http2).await
    }

    async fn converse(&self, mut stream: Pin<Box<dyn Io>>, peer: SocketAddr, http2: bool) -> Outcome {
        let service =
            TowerToHyperService::new(Extension(Peer(peer.ip().to_canonical())).layer(self.routes.clone()));
        let io = TokioIo::new(&mut stream);
        if http2 {
            return Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await?);
        }
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(128 << 10);
        builder.serve_connection(io, service).await?;
        // A client whose body was refused may still be sending it. Closing now would reset the connection, and
        // it would never read why.
        tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
        Ok(())
    }
}
