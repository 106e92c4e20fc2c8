//! Network clients that stall, or ask for too much. Each comes back when it is cut off, until all are dropped.

use std::{sync::Arc, time::Duration};

use hsm_harness::{Caller, route_of};
use serde_json::json;
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::TcpStream,
    runtime::{Builder, Runtime},
    time::sleep,
};

const RETURN_AFTER: Duration = Duration::from_secs(10);

/// They have a runtime of their own, or the bystander's time would include its wait behind their tasks.
pub struct Clients(Option<Runtime>);

impl Drop for Clients {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

impl Clients {
    pub fn new() -> Self {
        Self(Some(Builder::new_multi_thread().enable_all().build().unwrap()))
    }

    fn spawn(&self, client: impl Future<Output = ()> + Send + 'static) {
        self.0.as_ref().unwrap().spawn(client);
    }

    /// Each sends `bytes`, and then neither sends nor reads.
    fn stall(&self, count: usize, port: u16, bytes: Vec<u8>) {
        let bytes = Arc::new(bytes);
        for _ in 0..count {
            let bytes = bytes.clone();
            self.spawn(async move {
                loop {
                    if let Ok(mut connection) = TcpStream::connect(("127.0.0.1", port)).await
                        && connection.write_all(&bytes).await.is_ok()
                    {
                        await_end(&connection).await;
                    }
                    sleep(RETURN_AFTER).await;
                }
            });
        }
    }

    pub fn unfinished_headers(&self, count: usize, port: u16) {
        // Just within the limit, and far beyond it.
        for padding in [8_000, 400_000] {
            let request = format!("GET /healthz HTTP/1.1\r\nX-Padding: {}", "x".repeat(padding));
            self.stall(count / 2, port, request.into());
        }
    }

    /// Four records of a ClientHello that never ends.
    pub fn unfinished_handshakes(&self, count: usize, port: u16) {
        let hello = [&[1, 0, 0xff, 0xff][..], &[0; 59_996]].concat();
        self.stall(
            count,
            port,
            hello.chunks(15_000).flat_map(|it| [&[22, 3, 1, 0x3a, 0x98], it].concat()).collect(),
        );
    }

    pub fn deaf_readers(&self, count: usize, port: u16) {
        self.stall(count, port, "GET /api/v1/openapi.json HTTP/1.1\r\nHost: x\r\n\r\n".repeat(200).into());
    }

    /// Each holds back the last byte of 4 MiB.
    pub fn slow_uploads(&self, count: usize, port: u16, caller: &Caller) {
        let (route, length) = (route_of(&format!("ns/{}/slow", caller.namespace)), 4 << 20);
        let head = format!(
            "PUT /api/v1/{route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\nContent-Length: {length}\r\n\r\n",
            caller.token
        );
        self.stall(count, port, (head + &" ".repeat(length - 1)).into());
    }

    pub fn many_keys(&self, count: usize, caller: &Caller) {
        let keys: serde_json::Value = (0..370_000).map(|index| (format!("{index:x}"), "")).collect();
        let body = axum::body::Bytes::from(json!({"data": keys}).to_string());
        let route = route_of(&format!("ns/{}/keys", caller.namespace));
        self.repeat(count, caller.request(reqwest::Method::PUT, &route).body(body));
    }

    /// Sends a request again and again, and reads each reply to its end.
    pub fn repeat(&self, count: usize, request: reqwest::RequestBuilder) {
        for _ in 0..count {
            let request = request.try_clone().unwrap();
            self.spawn(async move {
                loop {
                    if let Ok(mut reply) = request.try_clone().unwrap().send().await {
                        while let Ok(Some(_)) = reply.chunk().await {}
                    }
                    sleep(RETURN_AFTER).await;
                }
            });
        }
    }
}

/// Looks at the connection's state, since reading would make room for the server's replies.
async fn await_end(connection: &TcpStream) {
    while connection.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        sleep(Duration::from_secs(1)).await;
    }
}
