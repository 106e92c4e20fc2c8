//! The agent's root, and the servers beneath it.

use std::{
    convert::Infallible,
    fs, io,
    net::{SocketAddr, TcpListener},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use hsm_proto::{
    TreeService,
    tls::{self, TlsFiles},
    wire::{MAX_MESSAGE_BYTES, agent_v1::agent_server::AgentServer},
};
use hsm_supervisor::{Child, Context, Failure, Inspector, Outcome, Tree, Worker};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::{Router, Server, TcpIncoming};

use crate::{
    config::TokenConfig,
    grpc, health, pcscd,
    token::{self, Handle, Timing},
};

#[derive(Debug, Clone)]
pub enum Listen {
    Tcp {
        grpc: SocketAddr,
        health: SocketAddr,
        tls: Option<TlsFiles>,
    },
    /// No one probes such an agent, so it ends by itself when a call hangs.
    Socket(PathBuf),
}

#[derive(Debug, Clone)]
pub struct AgentConfig {
    pub token: TokenConfig,
    pub timing: Timing,
    pub listen: Listen,
    pub run_pcscd: bool,
}

/// Runs until `shutdown`, and then until the commit in hand is done.
pub async fn run(config: AgentConfig, shutdown: impl Future<Output = ()>) -> Outcome {
    let (token, inspector) = (Handle::new(config.token, config.timing), Inspector::default());
    let servers = servers(&config.listen, &token, &inspector)?;
    let root = Root { token: token.clone(), servers, run_pcscd: config.run_pcscd };
    let root =
        Child::new("agent", move || root.clone()).stop_within(token::STOP_WITHIN + Duration::from_secs(3));
    let tree = Tree::start(root, &inspector).await?;
    tokio::select! {
        ended = tree.run_until(shutdown) => Ok(ended?),
        function = hang(&token), if matches!(config.listen, Listen::Socket(_)) => {
            Err(format!("{function} has hung, and only a new process can call the module again").into())
        }
    }
}

async fn hang(token: &Handle) -> &'static str {
    loop {
        tokio::time::sleep(token.timing().call_timeout / 10).await;
        if let Some(function) = token.hung_call() {
            return function;
        }
    }
}

#[derive(Clone)]
struct Root {
    token: Handle,
    servers: Vec<(&'static str, Serving)>,
    run_pcscd: bool,
}

impl Worker for Root {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        if self.run_pcscd {
            cx.spawn(pcscd::child(pcscd::Installation::of_system())).await;
        }
        cx.spawn(token::child(&self.token)).await;
        for (name, server) in self.servers.clone() {
            cx.spawn(Child::new(name, move || server.clone())).await;
        }
        Ok(())
    }
}

/// A server on a socket that was bound once, so that it keeps its address across restarts.
#[derive(Clone)]
struct Serving(Arc<dyn Fn() -> Result<BoxFuture<'static, Outcome>, Failure> + Send + Sync>);

impl Serving {
    fn new<F, E>(serve: impl Fn() -> Result<F, Failure> + Send + Sync + 'static) -> Result<Self, Failure>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Failure>,
    {
        // What cannot start now, such as a missing certificate, is a mistake in the command line.
        drop(serve()?);
        Ok(Self(Arc::new(move || Ok(serve()?.map(|ended| ended.map_err(Into::into)).boxed()))))
    }
}

impl Worker for Serving {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.run((self.0)()?);
        cx.report().healthy("Serving");
        Ok(())
    }
}

fn servers(
    listen: &Listen,
    token: &Handle,
    inspector: &Inspector,
) -> Result<Vec<(&'static str, Serving)>, Failure> {
    let (own, inspector) = (token.clone(), inspector.clone());
    let services = move || services(&own, &inspector);
    match listen.clone() {
        Listen::Socket(path) => {
            let socket = bind_socket(&path)
                .map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
            let incoming = move || io::Result::Ok(UnixListenerStream::new(socket.try_clone()?.try_into()?));
            Ok(vec![("grpc", Serving::new(move || Ok(services().serve_with_incoming(incoming()?)))?)])
        }
        Listen::Tcp { grpc, health, tls } => {
            let (grpc, health, token) =
                (bind_port("gRPC", grpc)?, bind_port("health probes", health)?, token.clone());
            let grpc = match tls {
                Some(files) => Serving::new(move || {
                    Ok(services().serve_with_incoming(tls::incoming(grpc()?, files.clone())?))
                }),
                None => Serving::new(move || {
                    Ok(services().serve_with_incoming(TcpIncoming::from(grpc()?).with_nodelay(Some(true))))
                }),
            };
            let health =
                Serving::new(move || Ok(axum::serve(health()?, health::routes(token.clone())).into_future()));
            Ok(vec![("grpc", grpc?), ("health", health?)])
        }
    }
}

fn services(token: &Handle, inspector: &Inspector) -> Router {
    let agent = AgentServer::new(grpc::Service(token.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (reader, restarter) = (inspector.clone(), inspector.clone());
    let tree = TreeService::server(move || reader.snapshot_json(), move |path| restarter.restart(path));
    Server::builder().add_service(agent).add_service(tree)
}

fn bind_port(
    purpose: &str,
    address: SocketAddr,
) -> Result<impl Fn() -> io::Result<tokio::net::TcpListener> + use<>, Failure> {
    let listener = TcpListener::bind(address)
        .map_err(|error| format!("cannot listen on {address} for {purpose}: {error}"))?;
    listener.set_nonblocking(true)?;
    tracing::info!(address = %listener.local_addr()?, "listening for {purpose}");
    Ok(move || listener.try_clone()?.try_into())
}

fn bind_socket(path: &Path) -> io::Result<UnixListener> {
    // Between binding and any change of mode, only the directory keeps other users out.
    let directory = std::path::absolute(path)?.parent().map(fs::metadata).transpose()?;
    if directory.is_none_or(|directory| directory.permissions().mode() & 0o077 != 0) {
        return Err(io::Error::other("other users can enter its directory; give that mode 0700"));
    }
    if fs::symlink_metadata(path).is_ok_and(|stale| stale.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
