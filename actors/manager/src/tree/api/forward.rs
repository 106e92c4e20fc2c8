//! A standby has no tree worth showing and no tokens, so it hands each request to the leader, over TLS.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Version, header},
    middleware::Next,
    response::Response,
};
use hsm_listener::{Limits, Peer};
use hsm_supervisor::{Outcome, describe};
use hyper_util::rt::TokioIo;
use ring::hmac;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{
    Api,
    error::{ApiError, Result},
};
use crate::shared::listener::{Certificate, CertificateSource};

/// Carries the caller's address, signed. It also stops two pods that each take the other for the leader from
/// passing a request back and forth.
const FORWARDED: HeaderName = HeaderName::from_static("x-hsm-forwarded");
/// Every manager pod has the same certificate, and it has this name.
const SERVER_NAME: &str = "localhost";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than the leader waits for a token.
const REPLY_DEADLINE: Duration = Duration::from_secs(300);

/// How a manager pod finds and trusts the leader.
pub struct Forwarding {
    pub leader: Box<dyn Fn() -> Leader + Send + Sync>,
    pub certificate: CertificateSource,
    pub tls_port: u16,
}

pub enum Leader {
    ThisPod,
    At(IpAddr),
    Unknown,
}

pub async fn to_leader(
    State(api): State<Arc<Api>>,
    Extension(Peer(peer)): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result {
    let Some(forwarding) = &api.forwarding else { return Ok(next.run(request).await) };
    let forwarded = request.headers().get(FORWARDED);
    match (forwarding.leader)() {
        Leader::ThisPod => {
            let caller = forwarded.and_then(|header| verify(header, &forwarding.certificate.current().ok()?));
            request.extensions_mut().insert(Peer(caller.unwrap_or(peer)));
            Ok(next.run(request).await)
        }
        Leader::At(address) if forwarded.is_none() => {
            relay(forwarding, address, peer, request).await.map_err(|error| {
                let cause = describe(&*error);
                ApiError::unavailable("no_leader", format!("the leader did not answer ({cause}); try again"))
            })
        }
        _ => Err(ApiError::unavailable("no_leader", "no manager pod is leading at the moment; try again")),
    }
}

/// Only manager pods hold the certificate's private key, so no client can sign an address. A signature travels
/// only over TLS to the leader, so no client can copy one either.
fn signing_key(certificate: &Certificate) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, certificate.key.expose())
}

fn sign(caller: IpAddr, certificate: &Certificate) -> String {
    let signature = hmac::sign(&signing_key(certificate), caller.to_string().as_bytes());
    format!("{caller} {}", hex::encode(signature))
}

fn verify(header: &HeaderValue, certificate: &Certificate) -> Option<IpAddr> {
    let (caller, signature) = header.to_str().ok()?.split_once(' ')?;
    hmac::verify(&signing_key(certificate), caller.as_bytes(), &hex::decode(signature).ok()?).ok()?;
    caller.parse().ok()
}

async fn relay(
    forwarding: &Forwarding,
    leader: IpAddr,
    caller: IpAddr,
    mut request: Request,
) -> Outcome<Response> {
    let certificate = forwarding.certificate.current()?;
    let connector = TlsConnector::from(certificate.client()?);
    let connect = async {
        let stream = TcpStream::connect(SocketAddr::new(leader, forwarding.tls_port)).await?;
        stream.set_nodelay(true)?;
        Outcome::Ok(connector.connect(SERVER_NAME.try_into()?, stream).await?)
    };
    let stream = tokio::time::timeout(CONNECT_DEADLINE, connect).await??;
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.max_buf_size(Limits::API.header_bytes).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |target| target.as_str()).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    headers.insert(header::HOST, HeaderValue::from_static(SERVER_NAME));
    headers.insert(FORWARDED, sign(caller, &certificate).try_into()?);
    headers.remove(header::EXPECT);
    Ok(tokio::time::timeout(REPLY_DEADLINE, sender.send_request(request)).await??.map(Body::new))
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    #[test]
    fn only_an_address_signed_with_the_shared_key_is_believed() {
        let with_key =
            |key: &str| Certificate { chain: Vec::new(), key: Value::new(key), authority: Vec::new() };
        let believed = |header: &str| verify(&header.try_into().unwrap(), &with_key("ours"));
        for caller in ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap()) {
            assert_eq!(believed(&sign(caller, &with_key("ours"))), Some(caller));
            assert_eq!(believed(&sign(caller, &with_key("another"))), None);
        }
        let altered = sign([192, 0, 2, 1].into(), &with_key("ours")).replace("192.0.2.1", "192.0.2.2");
        for header in ["", "1", "192.0.2.1", "192.0.2.1 ", "192.0.2.1 xyz", &altered] {
            assert_eq!(believed(header), None, "{header}");
        }
    }
}
