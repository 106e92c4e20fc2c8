//! Making and reading certificates. Pure but for key generation: the time comes in as an argument.

use std::time::Duration;

use hsm_crds::names::OPERATOR;
use hsm_proto::tls::{CLIENT_NAME, SERVER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;
use zeroize::Zeroizing;

pub const AUTHORITY_VALIDITY: Duration = Duration::from_secs(3650 * 86_400);
/// A node whose clock is behind must accept a certificate that was issued just now.
const BACKDATING: Duration = Duration::from_secs(3600);

/// Each is good for its own side only, so a key taken from a node cannot call an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Side {
    /// Agents and discovery.
    Server,
    /// The manager, towards them.
    Client,
    /// The manager's REST API and metrics, under these DNS names.
    Api(Vec<String>),
}

impl Side {
    pub(super) fn names(&self) -> Vec<String> {
        match self {
            Self::Server => vec![SERVER_NAME.into()],
            Self::Client => vec![CLIENT_NAME.into()],
            Self::Api(names) => names.clone(),
        }
    }
}

/// In PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credential {
    pub certificate: String,
    pub key: Zeroizing<String>,
}

impl Credential {
    /// A CA. With the key of an earlier one, whoever trusts that one trusts this one too.
    pub fn authority(key: Option<&str>, now: OffsetDateTime) -> Result<Self, rcgen::Error> {
        let key = key.map_or_else(KeyPair::generate, KeyPair::from_pem)?;
        let mut params = parameters("hsm-mtls-ca", Vec::new(), now, AUTHORITY_VALIDITY)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() })
    }

    /// A certificate from this CA, with a new key.
    pub fn issue(&self, side: &Side, now: OffsetDateTime, validity: Duration) -> Result<Self, rcgen::Error> {
        let (name, purpose) = match side {
            Side::Server => (SERVER_NAME, ExtendedKeyUsagePurpose::ServerAuth),
            Side::Client => (CLIENT_NAME, ExtendedKeyUsagePurpose::ClientAuth),
            Side::Api(_) => ("hsm-api", ExtendedKeyUsagePurpose::ServerAuth),
        };
        let mut params = parameters(name, side.names(), now, validity)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem().into() })
    }

    /// When it expires, if it parses and the key is the certificate's.
    pub fn expiry(&self) -> Option<OffsetDateTime> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(self.certificate.as_bytes()).ok()?;
        let (certificate, key) = (pem.parse_x509().ok()?, KeyPair::from_pem(&self.key).ok()?);
        let paired = certificate.public_key().subject_public_key.data == key.public_key_raw();
        paired.then(|| certificate.validity().not_after.to_datetime())
    }
}

fn parameters(
    name: &str,
    dns_names: Vec<String>,
    now: OffsetDateTime,
    validity: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(dns_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, OPERATOR);
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - BACKDATING;
    params.not_after = now + validity;
    Ok(params)
}
