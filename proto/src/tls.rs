//! Mutual TLS between the manager, which dials, and agents and discovery pods, which answer.
//!
//! Each connection takes the certificates of that moment, so renewing them restarts nothing.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint};
use zeroize::Zeroizing;

/// The name on the certificate of every agent and discovery pod.
pub const SERVER_NAME: &str = "hsm-agent";
/// The name on the manager's certificate. Servers insist on it, as a shared CA may sign for others too.
pub const CLIENT_NAME: &str = "hsm-manager";

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A node that dies closes no connection. An unanswered ping is how we learn of it.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("the TLS {0} is missing or is not PEM")]
    Pem(&'static str),
    #[error("the TLS certificates cannot be used: {0}")]
    Rejected(#[from] rustls::Error),
    #[error("the TLS handshake failed: {0}")]
    Handshake(#[from] io::Error),
    #[error("the client's certificate is not for {CLIENT_NAME}")]
    NotTheManager,
}

/// The cryptography of every TLS connection that we make or accept.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake everywhere")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate, its key, and the CAs that the other side must chain to.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    authorities: Arc<RootCertStore>,
}

impl Identity {
    pub fn from_pem(certificate: &[u8], key: &[u8], authorities: &[u8]) -> Result<Self, TlsError> {
        let certificates = |pem, what| {
            let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            all.ok().filter(|all| !all.is_empty()).ok_or(TlsError::Pem(what))
        };
        let mut roots = RootCertStore::empty();
        for authority in certificates(authorities, "CA certificate")? {
            roots.add(authority)?;
        }
        Ok(Self {
            chain: certificates(certificate, "certificate")?,
            key: PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::Pem("key"))?,
            authorities: Arc::new(roots),
        })
    }

    pub fn into_client(self) -> Result<Arc<ClientConfig>, TlsError> {
        let mut config = ClientConfig::builder_with_provider(provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(self.authorities)
            .with_client_auth_cert(self.chain, self.key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }

    fn into_server(self) -> Result<Arc<ServerConfig>, TlsError> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.authorities, provider().into()).build();
        let mut config = ServerConfig::builder_with_provider(provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier.map_err(|_| TlsError::Pem("CA certificate"))?)
            .with_single_cert(self.chain, self.key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }
}

/// A server's PEM files, as a mounted Secret provides and renews them.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
}

impl TlsFiles {
    pub fn load(&self) -> Result<Arc<ServerConfig>, TlsError> {
        let read = |path: &Path| {
            std::fs::read(path)
                .map(Zeroizing::new)
                .map_err(|cause| TlsError::Read { path: path.into(), cause })
        };
        Identity::from_pem(&read(&self.cert)?, &read(&self.key)?, &read(&self.client_ca)?)?.into_server()
    }

    /// The handshake, which only the manager passes.
    pub async fn admit<C: AsyncRead + AsyncWrite + Unpin>(
        &self,
        connection: C,
    ) -> Result<TlsStream<C>, TlsError> {
        let stream = TlsAcceptor::from(self.load()?).accept(connection).await?;
        let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate = ParsedCertificate::try_from(presented.ok_or(TlsError::NotTheManager)?)?;
        rustls::client::verify_server_name(&certificate, &name(CLIENT_NAME)?)
            .map_err(|_| TlsError::NotTheManager)?;
        Ok(stream)
    }
}

/// How the manager dials.
#[derive(Clone)]
pub enum Dialer {
    Plaintext,
    /// With the latest certificate; a connection waits for the first.
    Mutual(watch::Receiver<Option<Arc<ClientConfig>>>),
}

impl Dialer {
    /// Connects on first use, and again after a failure.
    pub fn channel(&self, address: SocketAddr) -> Result<Channel, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(HANDSHAKE_LIMIT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_LIMIT);
        let Self::Mutual(configs) = self.clone() else { return Ok(endpoint.connect_lazy()) };
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let mut configs = configs.clone();
            async move {
                let config = configs.wait_for(Option::is_some).await.ok().and_then(|config| config.clone());
                let connector = TlsConnector::from(config.ok_or(io::ErrorKind::NotConnected)?);
                let connection = TcpStream::connect(address).await?;
                connection.set_nodelay(true)?;
                connector.connect(name(SERVER_NAME)?, connection).await.map(TokioIo::new)
            }
        })))
    }
}

fn name(text: &'static str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(text).map_err(io::Error::other)
}
