//! Stands between the browser and the operator, where a port-forward would, and misbehaves on request.

use std::{io, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hsm_harness::{eventually, http_client};
use tokio::{net::TcpListener, sync::watch};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The operator gets the request once the fault is lifted.
    HoldRequest,
    /// The operator acts, and the browser gets the reply once the fault is lifted.
    HoldReply,
    /// The operator acts, and the connection breaks.
    LoseReply,
    /// The operator never gets it.
    Status(u16),
}

#[derive(Default)]
struct Shared {
    /// Each with a text that `METHOD URL` must contain.
    faults: Vec<(String, Fault)>,
    arrived: Vec<String>,
    answered: Vec<String>,
}

pub struct Proxy {
    pub base: String,
    shared: Arc<watch::Sender<Shared>>,
}

impl Proxy {
    pub async fn to(operator: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(watch::Sender::new(Shared::default()));
        let state = (operator.to_owned(), http_client().build().unwrap(), shared.clone());
        // On a task of its own, a request goes on when the browser has given up.
        let relay = async |state, request| tokio::spawn(relay(state, request)).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(relay).with_state(state)).into_future());
        Self { base, shared }
    }

    pub fn inflict(&self, request: &str, fault: Fault) {
        self.shared.send_modify(|it| it.faults.push((request.into(), fault)));
    }

    pub fn lift(&self) {
        self.shared.send_modify(|it| it.faults.clear());
    }

    pub fn count(&self, request: &str) -> usize {
        self.shared.borrow().arrived.iter().filter(|it| it.contains(request)).count()
    }

    /// Waits until there has been such a request, and each has been answered.
    pub async fn settled(&self, request: &str) {
        let answered = || self.shared.borrow().answered.iter().filter(|it| it.contains(request)).count();
        eventually(request, async || answered() > 0 && answered() == self.count(request)).await;
    }
}

type Upstream = (String, reqwest::Client, Arc<watch::Sender<Shared>>);

async fn relay(State((operator, http, shared)): State<Upstream>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let (line, body) = (format!("{} {}", parts.method, parts.uri), to_bytes(body, usize::MAX).await.unwrap());
    shared.send_modify(|it| it.arrived.push(line.clone()));
    let fault = |it: &Shared| it.faults.iter().find(|(text, _)| line.contains(text)).map(|(_, fault)| *fault);
    let pass = async |held| drop(shared.subscribe().wait_for(|it| fault(it) != Some(held)).await);
    let first = fault(&shared.borrow());
    let reply = if let Some(Fault::Status(status)) = first {
        StatusCode::from_u16(status).unwrap().into_response()
    } else {
        pass(Fault::HoldRequest).await;
        let request = http.request(parts.method, format!("{operator}{}", parts.uri));
        let reply = request.headers(parts.headers).body(body).send().await.unwrap();
        let (status, mut headers, body) =
            (reply.status(), reply.headers().clone(), reply.bytes().await.unwrap());
        headers.remove(header::TRANSFER_ENCODING);
        pass(Fault::HoldReply).await;
        match first {
            Some(Fault::LoseReply) => {
                let broken = futures::stream::iter([Err::<Vec<u8>, _>(io::Error::other("lost"))]);
                Body::from_stream(broken).into_response()
            }
            _ => (status, headers, body).into_response(),
        }
    };
    shared.send_modify(|it| it.answered.push(line.clone()));
    reply
}
