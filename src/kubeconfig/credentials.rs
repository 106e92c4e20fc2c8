//! The kubeconfig's user, as a header or a client certificate.

use std::{io::ErrorKind, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use kube::{
    Config,
    client::{AuthError, ConfigExt, middleware::AuthLayer},
    config::{AuthInfo, ExecConfig},
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt};
use zeroize::Zeroizing;

use super::KubeconfigError;

pub enum Credentials {
    /// No header. A credential plugin, if there is one, gives a certificate.
    None,
    /// kube renews what expires, so one layer serves all clients and the plugin runs once.
    Kube(AuthLayer, Option<Box<ExecConfig>>),
    /// A token file with white space around the token, which kube would send along.
    PaddedFile(String),
}

impl Credentials {
    pub fn new(config: &Config) -> Result<Self, KubeconfigError> {
        let user = &config.auth_info;
        if let Some(path) = &user.token_file
            && std::fs::read_to_string(path).map(Zeroizing::new).is_ok_and(|text| text.trim() != *text)
        {
            return Ok(Self::PaddedFile(path.clone()));
        }
        // kube panics on a token that cannot be a header.
        user.token.as_ref().map(|token| bearer(token.expose_secret())).transpose()?;
        let layer = config.auth_layer().map_err(|error| explain(error, user.exec.as_ref()))?;
        Ok(layer.map_or(Self::None, |layer| Self::Kube(layer, user.exec.clone().map(Box::new))))
    }

    pub async fn header(&self) -> Result<Option<HeaderValue>, KubeconfigError> {
        match self {
            Self::None => Ok(None),
            Self::PaddedFile(path) => {
                let text = tokio::fs::read_to_string(path).await.map(Zeroizing::new);
                let text = text.map_err(|error| KubeconfigError(format!("its tokenFile {path}: {error}")))?;
                bearer(text.trim()).map(Some)
            }
            Self::Kube(layer, exec) => {
                header_of(layer).await.map_err(|error| match error.downcast::<AuthError>() {
                    Ok(error) => explain(kube::Error::Auth(*error), exec.as_deref()),
                    Err(other) => KubeconfigError(other.to_string()),
                })
            }
        }
    }

    pub fn tls(&self, config: &Config) -> Result<ClientConfig, KubeconfigError> {
        let identity = identity(&config.auth_info)?;
        let mut trust = config.clone();
        let exec = config.auth_info.exec.clone().filter(|_| matches!(self, Self::None) && identity.is_none());
        trust.auth_info = AuthInfo { exec, ..AuthInfo::default() };
        let mut tls = trust.rustls_client_config().map_err(KubeconfigError::of)?;
        if let Some(identity) = identity {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        Ok(tls)
    }
}

/// kube shows the header only to the next layer, so that gets a request which goes nowhere.
fn header_of(layer: &AuthLayer) -> BoxFuture<'static, Result<Option<HeaderValue>, BoxError>> {
    let echo = tower::service_fn(|mut request: Request<String>| {
        let header = request.headers_mut().remove(AUTHORIZATION);
        std::future::ready(Ok::<_, BoxError>(Response::new(header)))
    });
    Box::pin(layer.layer(echo).oneshot(Request::new(String::new())).map_ok(Response::into_body))
}

fn bearer(token: &str) -> Result<HeaderValue, KubeconfigError> {
    let header = HeaderValue::try_from(format!("Bearer {token}")).ok();
    let mut header =
        header.filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic())).ok_or_else(|| {
            KubeconfigError("the token has a space, a line break or a control character; remove it".into())
        })?;
    header.set_sensitive(true);
    Ok(header)
}

/// The certificate goes to the server unread: rustls cannot parse one of X.509 version 1, as MicroK8s issues.
fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, KubeconfigError> {
    let chain = pem("client-certificate", user.client_certificate_data.as_deref(), &user.client_certificate)?;
    let key =
        pem("client-key", user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
    let Some(chain) = chain else { return Ok(None) };
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if chain.is_empty() {
        return Err(KubeconfigError("its client-certificate holds no certificate in PEM".into()));
    }
    let key = key.and_then(|key| PrivateKeyDer::from_pem_slice(&key).ok()).ok_or_else(|| {
        KubeconfigError("its client-certificate needs a client-key, in PEM and without a passphrase".into())
    })?;
    let key = hsm_proto::tls::provider().key_provider.load_private_key(key).map_err(|_| {
        KubeconfigError(
            "its client-key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519; get such a certificate, \
             or use a token from `kubectl create token`"
                .into(),
        )
    })?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn pem(
    field: &str,
    data: Option<&str>,
    file: &Option<String>,
) -> Result<Option<Zeroizing<Vec<u8>>>, KubeconfigError> {
    let bytes = match (data, file) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map_err(|_| format!("its {field}-data is not base64"))
        }
        (None, Some(file)) => std::fs::read(file).map_err(|error| format!("its {field} {file}: {error}")),
        (None, None) => return Ok(None),
    };
    bytes.map(|bytes| Some(bytes.into())).map_err(KubeconfigError)
}

/// kube's words would quote what the plugin printed, which may be a token.
fn explain(error: kube::Error, exec: Option<&ExecConfig>) -> KubeconfigError {
    let command = exec.and_then(|exec| exec.command.as_deref()).unwrap_or_default();
    let hint = exec.and_then(|exec| exec.install_hint.as_deref()).unwrap_or("install it, or put it on PATH");
    KubeconfigError(match error {
        kube::Error::Auth(AuthError::AuthExecStart(error)) if error.kind() == ErrorKind::NotFound => {
            format!("its credential plugin {command} is not found: {}", hint.trim())
        }
        kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!("its credential plugin {cmd} failed, with {}. {said}", out.status).trim().into()
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            format!("its credential plugin {command} printed no ExecCredential")
        }
        other => return KubeconfigError::of(other),
    })
}
