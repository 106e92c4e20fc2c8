//! What one client can do to a port, over real connections.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::unwrap_used)]

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use axum::{Extension, Router, routing::get};
use hsm_listener::{Http, Limits, Peer, Port, Slot};
use hsm_supervisor::{Child, Inspector, Tree};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(120);
/// No timeout comes to a test's aid.
const FOUR_SLOTS: Limits =
    Limits { connections: 4, grace: Duration::ZERO, timeout: Duration::from_secs(3600), ..Limits::API };

async fn serve(ports: Vec<Port>) -> Tree {
    let protect = async |Extension(slot): Extension<Slot>| std::mem::forget(slot.protect());
    let routes = Router::new()
        .route("/peer", get(async |Extension(Peer(peer))| peer.to_string()))
        .route("/large", get(async || vec![0u8; 32 << 20]))
        .route("/protect", get(protect));
    let child = Child::from_fn("server", move |cx| {
        ports.iter().try_for_each(|port| Http::plain(port.clone()).serve(routes.clone(), cx))
    });
    Tree::start(child, &Inspector::default()).await.unwrap()
}

async fn start(limits: Limits) -> (Tree, SocketAddr) {
    let port = Port::bind("127.0.0.1:0".parse().unwrap(), limits).unwrap();
    let address = port.address().unwrap();
    (serve(vec![port]).await, address)
}

async fn connect(from: &str, to: SocketAddr) -> TcpStream {
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.unwrap();
    socket.bind((from.parse::<IpAddr>().unwrap(), 0).into()).unwrap();
    socket.connect(to).await.unwrap()
}

/// The start of the reply; empty if the connection has ended.
async fn ask(connection: &mut TcpStream, path: &str) -> String {
    connection.write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes()).await.ok();
    let mut reply = [0; 1024];
    let length = timeout(PATIENCE, connection.read(&mut reply)).await.unwrap().unwrap_or(0);
    String::from_utf8_lossy(&reply[..length]).into_owned()
}

#[tokio::test]
async fn a_flood_evicts_only_its_own_unprotected_connections() {
    let (_tree, address) = start(FOUR_SLOTS).await;
    let (mut other, mut protected) =
        (connect("127.0.0.3", address).await, connect("127.0.0.2", address).await);
    assert!(ask(&mut protected, "/protect").await.contains("200 OK"));
    let mut flood = Vec::new();
    for _ in 0..50 {
        flood.push(connect("127.0.0.2", address).await);
    }
    assert!(ask(&mut connect("127.0.0.2", address).await, "/peer").await.ends_with("127.0.0.2"));
    assert!(ask(&mut other, "/peer").await.ends_with("127.0.0.3"));
    assert!(ask(&mut protected, "/peer").await.ends_with("127.0.0.2"));
    let mut left = 0;
    for connection in &mut flood {
        left += usize::from(!ask(connection, "/peer").await.is_empty());
    }
    assert_eq!(left, 1);
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_even_a_protected_slot() {
    let (_tree, address) =
        start(Limits { connections: 1, timeout: Duration::from_secs(2), ..FOUR_SLOTS }).await;
    let mut deaf = connect("127.0.0.2", address).await;
    let requests = ["/protect", "/large"].map(|path| format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n"));
    deaf.write_all(requests.concat().as_bytes()).await.unwrap();
    deaf.read_u8().await.unwrap();
    assert!(ask(&mut connect("127.0.0.3", address).await, "/peer").await.ends_with("127.0.0.3"));
}

#[tokio::test]
async fn one_port_serves_an_address_of_each_family() {
    let first = Port::bind("[::1]:0".parse().unwrap(), Limits::PROBES).unwrap();
    let ports = vec![first.also_on("127.0.0.9".parse().unwrap()).unwrap(), first];
    let addresses: Vec<_> = ports.iter().map(|port| port.address().unwrap()).collect();
    let _tree = serve(ports).await;
    for (from, to) in ["127.0.0.2", "::1"].into_iter().zip(addresses) {
        assert!(ask(&mut connect(from, to).await, "/peer").await.ends_with(from));
    }
}
