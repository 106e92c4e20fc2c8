//! Stands between one manager and the API server, on loopback, to cut, stall and expire what passes.
//!
//! The manager speaks plain HTTP to it, so that it can see a watch begin. It holds no credentials.

use std::{
    collections::HashSet,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Notify, watch},
};
use tokio_rustls::TlsConnector;

pub struct Proxy {
    pub port: u16,
    server: String,
    tls: TlsConnector,
    /// How many faults are stalling it.
    stalls: watch::Sender<usize>,
    cut: Notify,
    /// The watches that were sent back in time since `expire_watches`.
    aged: Mutex<Option<HashSet<String>>>,
    expired: AtomicU64,
}

pub struct Stall<'a>(&'a Proxy);

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.0.stalls.send_modify(|stalls| *stalls -= 1);
    }
}

impl Proxy {
    /// `plane` is the control plane's directory.
    pub async fn start(plane: &Path) -> Arc<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(plane.join("ca.crt")).unwrap()).unwrap();
        let tls = rustls::ClientConfig::builder_with_provider(hsm_proto::tls::provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            server: std::fs::read_to_string(plane.join("server")).unwrap().trim().replace("https://", ""),
            tls: Arc::new(tls).into(),
            stalls: watch::Sender::new(0),
            cut: Notify::new(),
            aged: Mutex::default(),
            expired: AtomicU64::new(0),
        });
        let own = proxy.clone();
        tokio::spawn(async move {
            loop {
                let (proxy, (client, _)) = (own.clone(), listener.accept().await.unwrap());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = proxy.carry(client) => {}
                        () = proxy.cut.notified() => {}
                    }
                });
            }
        });
        proxy
    }

    /// Closes every connection, dropping what it holds.
    pub fn cut(&self) {
        self.cut.notify_waiters();
    }

    /// Until the result is dropped, bytes wait in both directions. They then arrive late.
    pub fn stall(&self) -> Stall<'_> {
        self.stalls.send_modify(|stalls| *stalls += 1);
        Stall(self)
    }

    /// Each watch resumes from a revision that is long gone, so the API server itself answers 410.
    pub fn expire_watches(&self) {
        *self.aged.lock() = Some(HashSet::new());
        self.cut();
    }

    pub fn expired(&self) -> u64 {
        self.expired.load(Ordering::Relaxed)
    }

    async fn carry(&self, client: TcpStream) -> io::Result<()> {
        let server = TcpStream::connect(&self.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let server = self.tls.connect(ServerName::try_from("127.0.0.1").unwrap(), server).await?;
        let ((from_client, to_client), (from_server, to_server)) =
            (client.into_split(), tokio::io::split(server));
        tokio::select! {
            ended = self.pump(from_client, to_server, |request| self.age(request)) => ended,
            ended = self.pump(from_server, to_client, |reply| self.count_expiry(reply)) => ended,
        }
    }

    async fn pump(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        rewrite: impl Fn(&[u8]) -> Option<String>,
    ) -> io::Result<()> {
        let (mut buffer, mut stalls) = (vec![0; 1 << 16], self.stalls.subscribe());
        loop {
            let length = from.read(&mut buffer).await?;
            stalls.wait_for(|stalls| *stalls == 0).await.map(drop).map_err(io::Error::other)?;
            if length == 0 {
                return Ok(());
            }
            let rewritten = rewrite(&buffer[..length]);
            to.write_all(rewritten.as_ref().map_or(&buffer[..length], String::as_bytes)).await?;
            to.flush().await?;
        }
    }

    fn age(&self, request: &[u8]) -> Option<String> {
        let request = str::from_utf8(request)
            .ok()
            .filter(|text| text.starts_with("GET ") && text.contains("watch=true"))?;
        let (watch, rest) = request.split_once("resourceVersion=")?;
        let is_first = self.aged.lock().as_mut()?.insert(watch.into());
        is_first.then(|| {
            format!("{watch}resourceVersion=1{}", rest.trim_start_matches(|c: char| c.is_ascii_digit()))
        })
    }

    fn count_expiry(&self, reply: &[u8]) -> Option<String> {
        let expired = str::from_utf8(reply).is_ok_and(|text| text.contains(r#""reason":"Expired""#));
        self.expired.fetch_add(expired.into(), Ordering::Relaxed);
        None
    }
}
