//! Certificates among a secret's values: when they expire, and whether a private key is theirs.

use hsm_proto::{Content, KeyName};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};

/// No secret that holds a certificate is shorter.
pub const SHORTEST_BYTES: u32 = 200;
const WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);
const CERTIFICATE_MARK: &[u8] = b"-----BEGIN CERTIFICATE-----";
const KEY_MARK: &[u8] = b"PRIVATE KEY-----";
/// What an ASN.1 sequence of 256 bytes or more starts with.
const DER_START: &[u8] = &[0x30, 0x82];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    /// A short-lived certificate is always near its end, so most of its life must have passed too.
    pub fn is_ending(&self, now: Timestamp) -> bool {
        self.until.duration_since(now) < WARNING.min(self.until.duration_since(self.from) / 5)
    }
}

fn contains(value: &[u8], mark: &[u8]) -> bool {
    memchr::memmem::find(value, mark).is_some()
}

fn certificates(value: &[u8]) -> Vec<CertificateDer<'_>> {
    if value.starts_with(DER_START) {
        vec![value.into()]
    } else if contains(value, CERTIFICATE_MARK) {
        CertificateDer::pem_slice_iter(value).map_while(Result::ok).collect()
    } else {
        Vec::new()
    }
}

/// A chain ends with its first link to expire. A bundle of CAs ends with its last, as the old and the new overlap.
pub fn validity(value: &[u8]) -> Option<Validity> {
    let read = |der: &CertificateDer| {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let [from, until] = [certificate.validity().not_before, certificate.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        Some((certificate.is_ca(), Validity { from, until }))
    };
    let all = Vec::from_iter(certificates(value).iter().filter_map(read));
    let each = all.iter().map(|(_, validity)| *validity);
    if all.first()?.0 { each.max_by_key(|it| it.until) } else { each.min_by_key(|it| it.until) }
}

/// The keys that hold a certificate.
pub fn in_secret(content: &Content) -> impl Iterator<Item = (&KeyName, Validity)> {
    content.data.iter().filter_map(|(key, value)| Some((key, validity(value.expose())?)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PairError {
    #[error("tls.crt holds the private key and tls.key the certificate; swap them")]
    Swapped,
    #[error("tls.crt holds no certificate in PEM; store the one that belongs to tls.key")]
    NoCertificate,
    #[error("tls.key holds no whole private key in PEM; store the one that belongs to tls.crt")]
    NoKey,
    #[error(
        "tls.key is not the private key of the first certificate in tls.crt; store both of one pair, the chain last"
    )]
    Mismatch,
}

/// Refuses only a proven fault. Placeholders pass, as does a key that is encrypted or of a kind that we cannot load.
pub fn check_pair(certificate: &[u8], key: &[u8]) -> Result<(), PairError> {
    let (has_certificate, has_key) = (contains(certificate, CERTIFICATE_MARK), contains(key, KEY_MARK));
    if certificate.is_empty() || key.is_empty() {
        return Ok(());
    }
    match (has_certificate, has_key) {
        (false, false) if contains(certificate, KEY_MARK) => return Err(PairError::Swapped),
        (false, false) => return Ok(()),
        (false, true) => return Err(PairError::NoCertificate),
        (true, false) => return Err(PairError::NoKey),
        (true, true) if contains(key, b"ENCRYPTED") => return Ok(()),
        (true, true) => {}
    }
    let der = CertificateDer::from_pem_slice(certificate).map_err(|_| PairError::NoCertificate)?;
    let private = PrivateKeyDer::from_pem_slice(key).map_err(|_| PairError::NoKey)?;
    match (X509Certificate::from_der(&der), public_key(private)) {
        // An elliptic curve's point may be written compressed, as only its x.
        (Ok((_, certificate)), Some(ours)) => match &*certificate.public_key().subject_public_key.data {
            theirs if theirs == ours => Ok(()),
            [2 | 3, x @ ..] if ours.get(1..=x.len()) == Some(x) => Ok(()),
            _ => Err(PairError::Mismatch),
        },
        _ => Ok(()),
    }
}

fn public_key(private: PrivateKeyDer<'static>) -> Option<Vec<u8>> {
    let key = hsm_proto::tls::provider().key_provider.load_private_key(private).ok()?;
    let info = key.public_key()?;
    Some(SubjectPublicKeyInfo::from_der(&info).ok()?.1.subject_public_key.data.to_vec())
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// Valid from 2020 until that year. Gives the certificate and its key.
    fn pair(year: i32, is_ca: bool) -> (String, String) {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        (parameters.not_before, parameters.not_after) =
            (date_time_ymd(2020, 1, 1), date_time_ymd(year, 1, 1));
        parameters.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        (parameters.self_signed(&key).unwrap().pem(), key.serialize_pem())
    }

    #[test]
    fn a_chain_ends_with_its_first_link_and_a_bundle_with_its_last() {
        let ((leaf, key), old, new) = (pair(2030, false), pair(2025, true).0, pair(2040, true).0);
        let year = |value: &[u8]| validity(value).map(|it| it.until.to_string()[..4].to_owned());
        for (value, expected) in [
            (format!("{key}{leaf}{new}").replace('\n', "\r\n"), Some("2030")),
            (format!("{leaf}{old}"), Some("2025")),
            (format!("{old}{new}"), Some("2040")),
            (leaf[..200].to_owned(), None),
            (key, None),
        ] {
            assert_eq!(year(value.as_bytes()).as_deref(), expected);
        }
        assert_eq!(year(&certificates(leaf.as_bytes())[0]).as_deref(), Some("2030"));
    }

    #[test]
    fn a_short_life_is_not_always_ending() {
        let day = |number: i64| Timestamp::from_second(number * 86_400).unwrap();
        for (until, now, is_ending) in
            [(90, 70, false), (90, 80, true), (10, 7, false), (10, 9, true), (1, 2, true)]
        {
            assert_eq!(Validity { from: day(0), until: day(until) }.is_ending(day(now)), is_ending);
        }
    }

    #[test]
    fn only_a_proven_fault_refuses_a_pair() {
        let ((certificate, key), (other, other_key)) = (pair(2030, false), pair(2030, true));
        for (certificate, key, expected) in [
            (&*format!("{certificate}{other}"), &*key, Ok(())),
            (&certificate, "", Ok(())),
            ("placeholder", "placeholder", Ok(())),
            (&certificate, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), Ok(())),
            (&key, &certificate, Err(PairError::Swapped)),
            (&certificate, &other_key, Err(PairError::Mismatch)),
            (&format!("{other}{certificate}"), &key, Err(PairError::Mismatch)),
            (&certificate, &key[..80], Err(PairError::NoKey)),
            ("placeholder", &key, Err(PairError::NoCertificate)),
        ] {
            assert_eq!(check_pair(certificate.as_bytes(), key.as_bytes()), expected);
        }
    }
}
