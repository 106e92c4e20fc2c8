//! Which of the certificates' Secrets to write. Pure but for key generation.

use std::{collections::BTreeMap, time::Duration};

use hsm_crds::names::{OPERATOR, labels};
use hsm_proto::tls::TlsError;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use time::OffsetDateTime;

use super::authority::{AUTHORITY_VALIDITY, Credential, Side};
use crate::kube::ApiError;

/// Absent or ours on a Secret that we may rewrite.
const MANAGED_BY: &str = "hsm.j5t.io/mtls-managed-by";
/// The DNS names that a leaf was issued for.
const NAMES: &str = "hsm.j5t.io/certificate-names";

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub ca_secret: String,
    pub leaves: Vec<Leaf>,
    pub leaf_validity: Duration,
    pub renew_before: Duration,
}

impl TlsSettings {
    /// The least time that our CA has left.
    pub const LONGEST_VALIDITY: Duration = Duration::from_secs(AUTHORITY_VALIDITY.as_secs() / 2);
}

/// A certificate, and the Secret that holds it.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub side: Side,
    pub secret: String,
    /// Something else, such as cert-manager, issues it.
    pub external: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(
        "the Secret {0} is not ours and holds no CA certificate with its PKCS#8 key: \
         delete it, or name another with --agent-tls-ca-secret"
    )]
    ForeignAuthority(String),
    #[error("the Secret {0} has not been issued yet")]
    NotIssued(String),
    #[error("the Secret {secret} needs tls.crt, tls.key and ca.crt: {cause}")]
    Unusable { secret: String, cause: TlsError },
}

/// What a Secret should hold, and when to look again.
pub struct Step {
    pub secret: Secret,
    pub write: bool,
    pub renew_at: Option<OffsetDateTime>,
}

pub fn field<'a>(secret: &'a Secret, key: &str) -> &'a str {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    bytes.and_then(|bytes| std::str::from_utf8(&bytes.0).ok()).unwrap_or_default()
}

fn credential(secret: &Secret) -> Credential {
    Credential {
        certificate: field(secret, "tls.crt").into(),
        key: field(secret, "tls.key").to_owned().into(),
    }
}

fn is_ours(secret: &Secret) -> bool {
    secret.labels().get(labels::APP_MANAGED_BY).is_some_and(|manager| manager == OPERATOR)
        && secret.annotations().get(MANAGED_BY).is_none_or(|manager| manager == OPERATOR)
}

/// What to do about a Secret whose certificate is not being renewed.
pub fn remedy(secret: &Secret, settings: &TlsSettings) -> String {
    let name = secret.name_any();
    let leaf = settings.leaves.iter().find(|leaf| leaf.secret == name);
    if leaf.is_some_and(|leaf| leaf.external) {
        return format!("cert-manager is to renew it: see `kubectl describe certificate {name}`");
    }
    if is_ours(secret) {
        return "the leading manager renews it, from a CA that must itself be valid".into();
    }
    // The two ends of mutual TLS need the same CA.
    let is_mutual = |leaf: &&Leaf| !matches!(leaf.side, Side::Api(_));
    let names: Vec<_> = match leaf.filter(is_mutual) {
        Some(_) => settings.leaves.iter().filter(is_mutual).map(|leaf| leaf.secret.as_str()).collect(),
        None => vec![&name],
    };
    format!(
        "it is not the operator's, so renew it, or delete {} to have the operator issue anew",
        names.join(" and ")
    )
}

fn keep(secret: Secret, renew_at: Option<OffsetDateTime>) -> Step {
    Step { secret, write: false, renew_at }
}

/// A CA that the Go operator made has a SEC1 key, which counts as unusable here. That is as it should be:
/// its agents could read that key.
pub fn authority(name: &str, found: Option<Secret>, now: OffsetDateTime) -> Result<Step, CertificateError> {
    let old = found.as_ref().map(credential).unwrap_or_default();
    let renewal = |ca: &Credential| ca.expiry().map(|expiry| expiry - AUTHORITY_VALIDITY / 2);
    match found {
        Some(secret) if !is_ours(&secret) && old.expiry().is_none() => {
            Err(CertificateError::ForeignAuthority(name.into()))
        }
        Some(secret) if !is_ours(&secret) => Ok(keep(secret, None)),
        Some(secret) if renewal(&old) > Some(now) => Ok(keep(secret, renewal(&old))),
        found => {
            let new = Credential::authority(old.expiry().map(|_| old.key.as_str()), now)?;
            Ok(Step { secret: filled(name, found, &new, None), write: true, renew_at: renewal(&new) })
        }
    }
}

pub fn leaf(
    wanted: &Leaf,
    found: Option<Secret>,
    authority: &Secret,
    settings: &TlsSettings,
    now: OffsetDateTime,
) -> Result<Step, CertificateError> {
    let (ca, names) = (credential(authority), wanted.side.names().join(","));
    let renewal = |leaf: &Credential| leaf.expiry().map(|expiry| expiry - settings.renew_before);
    // A shortened validity applies at once.
    let is_good = |secret: &Secret| {
        let leaf = credential(secret);
        field(secret, "ca.crt") == ca.certificate
            && secret.annotations().get(NAMES) == Some(&names)
            && renewal(&leaf) > Some(now)
            && renewal(&leaf) <= Some(now + settings.leaf_validity)
    };
    match found {
        Some(secret) if !is_ours(&secret) => Ok(keep(secret, None)),
        Some(secret) if is_good(&secret) => {
            let renew_at = renewal(&credential(&secret));
            Ok(keep(secret, renew_at))
        }
        found => {
            let new = ca.issue(&wanted.side, now, settings.leaf_validity)?;
            let mut secret = filled(&wanted.secret, found, &new, Some(&ca.certificate));
            secret.annotations_mut().insert(NAMES.into(), names);
            Ok(Step { secret, write: true, renew_at: renewal(&new) })
        }
    }
}

/// It has no owner, so that it outlives the release as the agents do.
fn filled(name: &str, found: Option<Secret>, credential: &Credential, ca: Option<&str>) -> Secret {
    let mut secret =
        found.unwrap_or_else(|| Secret { type_: Some("kubernetes.io/tls".into()), ..Secret::default() });
    secret.metadata.name = Some(name.into());
    let ours = [(labels::APP_MANAGED_BY, OPERATOR), (labels::APP_COMPONENT, "mtls")];
    secret.labels_mut().extend(ours.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let fields =
        [("tls.crt", Some(&*credential.certificate)), ("tls.key", Some(&credential.key)), ("ca.crt", ca)];
    let data = fields.into_iter().filter_map(|(key, text)| Some((key.to_owned(), ByteString(text?.into()))));
    secret.data = Some(data.collect::<BTreeMap<_, _>>());
    secret
}
