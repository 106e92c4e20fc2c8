//! Stands before an API server, such as the hub's, and misbehaves on request.

use std::sync::Arc;

use hsm_harness::ControlPlane;
use hsm_proto::tls::provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// Closes every connection.
    Down,
    /// Closes those that write the status of a push.
    DropsPushStatus,
    /// Holds watches open and passes nothing on.
    Silent,
    /// The same, for the watches of these resources only.
    SilentAbout(&'static [&'static str]),
    /// Ends the watches that it holds with a 410, and forwards what is new.
    Expired,
}

pub struct HubProxy {
    pub url: String,
    pub mode: watch::Sender<Mode>,
    /// How many watches it has held silent, and statuses dropped.
    pub held: watch::Receiver<usize>,
}

impl HubProxy {
    /// It serves until the test's runtime ends.
    pub async fn start(hub: &ControlPlane) -> Self {
        let file = |name| hub.directory().join(name);
        let certificate = |name| CertificateDer::from_pem_file(file(name)).unwrap();
        let key = PrivateKeyDer::from_pem_file(file("apiserver.key")).unwrap();
        let server = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate("apiserver.crt")], key)
            .unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca.crt")).unwrap();
        let client = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let upstream = std::fs::read_to_string(file("server")).unwrap().trim().replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ((mode, modes), (holds, held)) = (watch::channel(Mode::Forward), watch::channel(0));
        let url = format!("https://{}", listener.local_addr().unwrap());
        let relay = Arc::new(Relay {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            upstream,
            modes,
            holds,
        });
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(relay.clone().serve(connection));
            }
        });
        Self { url, mode, held }
    }
}

struct Relay {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    upstream: String,
    modes: watch::Receiver<Mode>,
    holds: watch::Sender<usize>,
}

impl Relay {
    /// One request a connection, so that it sees each.
    async fn serve(self: Arc<Self>, connection: TcpStream) -> std::io::Result<()> {
        let mut modes = self.modes.clone();
        let mut client = BufReader::new(self.acceptor.accept(connection).await?);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        let mode = *modes.borrow_and_update();
        let is_silent = match mode {
            Mode::SilentAbout(resources) => resources.iter().any(|name| head.contains(&format!("/{name}?"))),
            other => other == Mode::Silent,
        };
        if is_silent && head.contains("watch=true") {
            client
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n")
                .await?;
            client.flush().await?;
            self.holds.send_modify(|count| *count += 1);
            modes.wait_for(|mode| *mode == Mode::Expired).await.map(drop).ok();
            let expired = r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}"#;
            client.write_all(format!("{expired}\n").as_bytes()).await?;
        } else if mode == Mode::DropsPushStatus
            && head.contains("/hsmpushsecrets/")
            && head.contains("/status")
        {
            self.holds.send_modify(|count| *count += 1);
        } else if mode != Mode::Down {
            let name = ServerName::try_from("127.0.0.1").unwrap();
            let mut server = self.connector.connect(name, TcpStream::connect(&self.upstream).await?).await?;
            server.write_all(head.replacen("\r\n", "\r\nconnection: close\r\n", 1).as_bytes()).await?;
            server.flush().await?;
            tokio::select! {
                _ = copy_bidirectional(&mut client, &mut server) => {}
                _ = modes.changed() => {}
            }
        }
        client.shutdown().await
    }
}
