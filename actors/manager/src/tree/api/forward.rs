//! A standby has no tree worth showing and no tokens, so it hands each request to the leader, over TLS.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Version, header},
    middleware::Next,
    response::Response,
};
use hsm_supervisor::{Outcome, describe};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{
    Api, Replicas,
    error::{ApiError, Result},
};

/// Stops two replicas that each take the other for the leader from passing a request back and forth.
const FORWARDED: HeaderName = HeaderName::from_static("x-hsm-forwarded");
/// Every replica has the same certificate, and it has this name.
const REPLICA_NAME: &str = "localhost";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than the leader waits for a token.
const REPLY_DEADLINE: Duration = Duration::from_secs(300);

pub enum Leader {
    ThisReplica,
    At(IpAddr),
    Unknown,
}

pub async fn to_leader(State(api): State<Arc<Api>>, request: Request, next: Next) -> Result {
    let Some(replicas) = &api.replicas else { return Ok(next.run(request).await) };
    match (replicas.leader)() {
        Leader::ThisReplica => Ok(next.run(request).await),
        Leader::At(address) if !request.headers().contains_key(FORWARDED) => {
            relay(replicas, address, request).await.map_err(|error| {
                let cause = describe(&*error);
                ApiError::unavailable("no_leader", format!("the leader did not answer ({cause}); try again"))
            })
        }
        _ => Err(ApiError::unavailable("no_leader", "no replica is leading at the moment; try again")),
    }
}

async fn relay(replicas: &Replicas, leader: IpAddr, mut request: Request) -> Outcome<Response> {
    let connector = TlsConnector::from(replicas.certificate.current()?.client()?);
    let connect = async {
        let stream = TcpStream::connect(SocketAddr::new(leader, replicas.tls_port)).await?;
        stream.set_nodelay(true)?;
        Outcome::Ok(connector.connect(REPLICA_NAME.try_into()?, stream).await?)
    };
    let stream = tokio::time::timeout(CONNECT_DEADLINE, connect).await??;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |target| target.as_str()).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    headers.insert(header::HOST, HeaderValue::from_static(REPLICA_NAME));
    headers.insert(FORWARDED, HeaderValue::from_static("1"));
    headers.remove(header::EXPECT);
    Ok(tokio::time::timeout(REPLY_DEADLINE, sender.send_request(request)).await??.map(Body::new))
}
