//! The certificate that the API and the metrics are served with.

use std::{path::PathBuf, sync::Arc};

use hsm_proto::{Value, tls::provider};
use hsm_supervisor::Outcome;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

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
    pub fn server(&self) -> Outcome<Arc<ServerConfig>> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose()).map_err(|_| "the TLS key is not PEM")?;
        let builder =
            ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config))
    }

    pub(crate) fn client(&self) -> Outcome<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.authority).flatten());
        let builder =
            ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}
