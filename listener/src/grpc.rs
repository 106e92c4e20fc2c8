//! Serves the manager's gRPC calls on a port.

use std::{io, time::Duration};

use futures::{Stream, StreamExt, stream};
use hsm_proto::tls::{TlsError, TlsFiles};
use hsm_supervisor::Outcome;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Router, Server};

use crate::{Port, connection::Connection};

/// A manager whose node dies closes no connection.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// A server that drops the connections of a manager that has gone.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL))
}

/// With `tls`, only the manager gets past the handshake. Without, whoever connects counts as the manager, and keeps
/// its slot.
pub async fn serve(port: Port, tls: Option<TlsFiles>, services: Router) -> Outcome {
    let limits = port.limits;
    let Some(files) = tls else {
        let trusted = connections(port).map(|mut connection| {
            connection.trust();
            io::Result::Ok(connection)
        });
        return Ok(services.serve_with_incoming(trusted).await?);
    };
    files.load()?;
    let handshakes = connections(port).map(|connection| admit(connection, &files, limits.timeout));
    // One more than there are slots, so that the newcomer who evicts is accepted.
    let admitted = handshakes.buffer_unordered(limits.connections + 1);
    Ok(services.serve_with_incoming(admitted.filter_map(async |stream| stream.map(io::Result::Ok))).await?)
}

fn connections(port: Port) -> impl Stream<Item = Connection> {
    stream::unfold(port, async |port| Some((port.accept().await, port)))
}

async fn admit(connection: Connection, files: &TlsFiles, limit: Duration) -> Option<TlsStream<Connection>> {
    let (peer, slot) = (connection.peer, connection.slot.clone());
    match slot.until_evicted(timeout(limit, files.admit(connection))).await?.ok()? {
        Ok(mut stream) => {
            stream.get_mut().0.trust();
            return Some(stream);
        }
        // Such as a port scan, which is not worth a line for each connection.
        Err(TlsError::Handshake(error)) if error.kind() != io::ErrorKind::InvalidData => {}
        Err(error) => tracing::warn!(%peer, "refused a connection: {error}"),
    }
    None
}
