//! The root of the agent's tree.

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use hsm_listener::{Limits, Port};
use hsm_proto::tls::TlsFiles;
use hsm_supervisor::{Child, Inspector, Outcome, Tree};

use crate::{
    config::TokenConfig,
    error::TokenError,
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
    let token = Handle::new(config.token, config.timing);
    let inspector = Inspector::default();
    let mut children = Vec::new();
    if config.run_pcscd {
        children.push(pcscd::child(pcscd::Installation::of_system()));
    }
    children.push(token::child(&token));
    // Each socket is bound once, here: one that is taken ends the process, and a restart keeps its address.
    match &config.listen {
        Listen::Socket(path) => {
            let socket =
                bind_socket(path).map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
            children.push(grpc::on_socket(socket, &token, &inspector));
        }
        Listen::Tcp { grpc, health, tls } => {
            children.push(grpc::on_port(
                bind_port("gRPC", *grpc, Limits::GRPC)?,
                tls.clone(),
                &token,
                &inspector,
            )?);
            children.push(health::child(bind_port("health probes", *health, Limits::PROBES)?, token.clone()));
        }
    }
    let root = Child::group("agent", children).stop_within(token::STOP_WITHIN + Duration::from_secs(3));
    let tree = Tree::start(root, &inspector).await?;
    tokio::select! {
        ended = tree.run_until(shutdown) => Ok(ended?),
        () = deletion(&token) => Err(TokenError::DirectoryDeleted.into()),
        function = hang(&token), if matches!(config.listen, Listen::Socket(_)) => {
            Err(format!("{function} has hung, and only a new process can call the module again").into())
        }
    }
}

async fn deletion(token: &Handle) {
    // The handle keeps the sender, so the wait cannot fail.
    let _ = token.views().wait_for(|view| view.status.reason == token::DIRECTORY_DELETED).await;
}

async fn hang(token: &Handle) -> &'static str {
    loop {
        tokio::time::sleep(token.timing().call_timeout / 10).await;
        if let Some(function) = token.hung_call() {
            return function;
        }
    }
}

fn bind_port(purpose: &str, address: SocketAddr, limits: Limits) -> Outcome<Port> {
    let port = Port::bind(address, limits)?;
    tracing::info!(address = %port.address()?, "listening for {purpose}");
    Ok(port)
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
