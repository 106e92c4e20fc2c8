use std::{net::SocketAddr, path::Path, time::Duration};

use hsm_listener::{Limits, Port, grpc};
use hsm_proto::{
    TreeService,
    tls::{Dialer, Identity, TlsFiles},
    wire::tree_v1::{SnapshotRequest, tree_client::TreeClient},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{
    authority::{AUTHORITY_VALIDITY, Credential},
    expiry::Expiry,
    plan::{CertificateError, field},
    *,
};

const DAY: Duration = Duration::from_secs(86_400);

fn settings() -> TlsSettings {
    TlsSettings {
        ca_secret: "ca".into(),
        leaves: Vec::new(),
        leaf_validity: DAY * 90,
        renew_before: DAY * 30,
    }
}

fn wanted(side: Side) -> Leaf {
    Leaf { side, secret: "leaf".into(), external: false }
}

fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc()
}

fn new_ca() -> Secret {
    plan::authority("ca", None, now()).unwrap().secret
}

fn new_leaf(side: Side, ca: &Secret, at: OffsetDateTime) -> Secret {
    plan::leaf(&wanted(side), None, ca, &settings(), at).unwrap().secret
}

fn with(mut secret: Secret, key: &str, text: &str) -> Secret {
    secret.data.get_or_insert_default().insert(key.into(), ByteString(text.into()));
    secret
}

#[test]
fn a_leaf_is_rewritten_only_when_due_or_wrong() {
    let ca = new_ca();
    let leaf = new_leaf(Side::Server, &ca, now());
    let rewritten = |leaf: &Secret, ca: &Secret, settings: &TlsSettings, days: u32| {
        plan::leaf(&wanted(Side::Server), Some(leaf.clone()), ca, settings, now() + DAY * days).unwrap().write
    };
    assert!(!rewritten(&leaf, &ca, &settings(), 0) && !rewritten(&leaf, &ca, &settings(), 59));
    assert!(rewritten(&leaf, &ca, &settings(), 60));
    assert!(rewritten(&leaf, &new_ca(), &settings(), 0));
    assert!(rewritten(
        &leaf,
        &ca,
        &TlsSettings { leaf_validity: DAY * 2, renew_before: DAY, ..settings() },
        0
    ));
    assert!(rewritten(&with(leaf.clone(), "tls.key", field(&ca, "tls.key")), &ca, &settings(), 0));
    assert!(rewritten(&new_leaf(Side::Api(vec!["other-name".into()]), &ca, now()), &ca, &settings(), 0));

    let mut issued_elsewhere = leaf.clone();
    issued_elsewhere.annotations_mut().insert("hsm.j5t.io/mtls-managed-by".into(), "cert-manager".into());
    let mut unlabelled = leaf;
    unlabelled.labels_mut().clear();
    assert!(
        !rewritten(&issued_elsewhere, &ca, &settings(), 100)
            && !rewritten(&unlabelled, &ca, &settings(), 100)
    );
}

#[test]
fn a_broken_ca_is_replaced_only_if_it_is_ours() {
    let mut broken =
        with(new_ca(), "tls.key", "-----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY-----\n");
    assert!(plan::authority("ca", Some(broken.clone()), now()).unwrap().write);
    broken.labels_mut().clear();
    assert!(matches!(plan::authority("ca", Some(broken), now()), Err(CertificateError::ForeignAuthority(_))));
    assert!(!plan::authority("ca", Some(new_ca()), now() + DAY * 1000).unwrap().write);
}

#[test]
fn a_certificate_is_in_trouble_only_once_its_renewal_is_overdue() {
    let state = |chain: &str, authorities: &str, renew_before| {
        let expiry = Expiry::of(chain.as_bytes(), authorities.as_bytes(), renew_before).unwrap();
        expiry.trouble(jiff::Timestamp::now()).map(|(state, _)| state)
    };
    let ca = Credential::authority(None, now()).unwrap();
    let leaf =
        |age: u32, days: u32| ca.issue(&Side::Server, now() - DAY * age, DAY * days).unwrap().certificate;
    for (age, days, renew_before, expected) in [
        (74, 90, DAY * 30, None),
        (76, 90, DAY * 30, Some("Expiring")),
        (91, 90, DAY * 30, Some("Expired")),
        (88, 90, DAY * 2, None),
        // Someone else's, and short-lived.
        (2, 3, DAY * 30, None),
    ] {
        assert_eq!(state(&leaf(age, days), &ca.certificate, renew_before), expected, "day {age} of {days}");
    }

    let (good, ended) = (leaf(0, 90), leaf(91, 90));
    assert_eq!(state(&format!("{good}{ended}"), "", DAY), Some("Expired"), "an intermediate");
    assert_eq!(state(&good, &ended, DAY), Some("Expired"), "the CA");
    assert_eq!(state(&good, &format!("{ended}{}", ca.certificate), DAY), None, "a CA that was replaced");
    assert_eq!(Expiry::of(b"-----BEGIN CERTIFICATE-----\n!", b"\xff", DAY), None);
}

fn mount(directory: &Path, secret: &Secret) {
    for key in ["tls.crt", "tls.key", "ca.crt"] {
        std::fs::write(directory.join(key), field(secret, key)).unwrap();
    }
}

async fn serve(directory: &Path) -> SocketAddr {
    let [cert, key, client_ca] = ["tls.crt", "tls.key", "ca.crt"].map(|name| directory.join(name));
    let port = Port::bind("127.0.0.1:0".parse().unwrap(), Limits::GRPC).unwrap();
    let address = port.address().unwrap();
    let services = grpc::server().add_service(TreeService::server(&Default::default()));
    tokio::spawn(grpc::serve(port, Some(TlsFiles { cert, key, client_ca }), services));
    address
}

async fn answers(address: SocketAddr, dialer: Dialer) -> bool {
    TreeClient::new(dialer.channel(address).unwrap()).snapshot(SnapshotRequest {}).await.is_ok()
}

fn presenting(secret: &Secret) -> Dialer {
    let [certificate, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|key| field(secret, key).as_bytes());
    let config = Identity::from_pem(certificate, key, ca).unwrap().into_client().unwrap();
    Dialer::Mutual(watch::channel(Some(config)).1)
}

#[tokio::test]
async fn only_the_managers_certificate_gets_in() {
    let (directory, ca) = (tempfile::tempdir().unwrap(), new_ca());
    let server = new_leaf(Side::Server, &ca, now());
    mount(directory.path(), &server);
    let address = serve(directory.path()).await;
    assert!(answers(address, presenting(&new_leaf(Side::Client, &ca, now()))).await);

    assert!(!answers(address, Dialer::Plaintext).await);
    assert!(!answers(address, presenting(&server)).await, "an agent's certificate");
    assert!(!answers(address, presenting(&new_leaf(Side::Client, &ca, now() - DAY * 91))).await, "expired");
    let foreign = with(new_leaf(Side::Client, &new_ca(), now()), "ca.crt", field(&ca, "tls.crt"));
    assert!(!answers(address, presenting(&foreign)).await, "from another CA");

    let key = rcgen::KeyPair::generate().unwrap();
    let issuer = rcgen::KeyPair::from_pem(field(&ca, "tls.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(field(&ca, "tls.crt"), issuer).unwrap();
    let other = rcgen::CertificateParams::new(["billing".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let other = with(with(server, "tls.crt", &other.pem()), "tls.key", &key.serialize_pem());
    assert!(!answers(address, presenting(&other)).await, "another client of a shared CA");
}

#[tokio::test]
async fn renewals_need_no_restart_and_no_order() {
    let directory = tempfile::tempdir().unwrap();
    let old = Credential::authority(None, now() - AUTHORITY_VALIDITY + DAY).unwrap();
    let old_ca = with(with(new_ca(), "tls.crt", &old.certificate), "tls.key", &old.key);
    mount(directory.path(), &new_leaf(Side::Server, &old_ca, now() - DAY * 91));
    let address = serve(directory.path()).await;
    let old_client = presenting(&new_leaf(Side::Client, &old_ca, now()));
    assert!(!answers(address, old_client.clone()).await, "the server's certificate has expired");
    mount(directory.path(), &new_leaf(Side::Server, &old_ca, now()));
    assert!(answers(address, old_client.clone()).await);

    let renewed = plan::authority("ca", Some(old_ca), now()).unwrap();
    assert!(renewed.write);
    assert!(answers(address, presenting(&new_leaf(Side::Client, &renewed.secret, now()))).await);
    mount(directory.path(), &new_leaf(Side::Server, &renewed.secret, now()));
    assert!(answers(address, old_client).await);
}
