//! Bounds the bytes of all requests and replies that are under way together.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture};
use hsm_proto::wire::MAX_MESSAGE_BYTES;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, Service, http},
    server::NamedService,
};

/// So much of each message is not counted, so that large ones never hold up small ones.
const FREE_BYTES: usize = 16 << 10;
const REPLY_BYTES: usize = 8 << 20;

/// A reply's part of the room. As an extension of the response, it lasts until the last byte is sent.
#[derive(Clone)]
pub struct Share {
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

pub struct Replies(Arc<Semaphore>);

impl Default for Replies {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(REPLY_BYTES)))
    }
}

impl Replies {
    /// Waits for room. A reply that is larger than all of it goes alone.
    pub async fn share(&self, bytes: usize) -> Share {
        let counted = bytes.saturating_sub(FREE_BYTES).min(REPLY_BYTES) as u32;
        Share { _permit: self.0.clone().acquire_many_owned(counted).await.ok().map(Arc::new) }
    }
}

struct Sending {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts requests as they arrive, until they are answered. One that finds no room is refused: if it waited, its unread
/// bytes would fill the connection's window, and stall those that it waits for.
#[derive(Clone)]
pub struct Bounded<S> {
    service: S,
    requests: Arc<Semaphore>,
}

impl<S> Bounded<S> {
    pub fn new(service: S) -> Self {
        Self { service, requests: Arc::new(Semaphore::new(MAX_MESSAGE_BYTES)) }
    }
}

impl<S: NamedService> NamedService for Bounded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Bounded<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let taken = Arc::new(Mutex::new(Vec::new()));
        let request = request.map(|body| counted(body, self.requests.clone(), taken.clone()));
        let answered = move |mut response: http::Response<Body>| {
            drop(taken);
            let Some(share) = response.extensions_mut().remove::<Share>() else { return response };
            let sending = move |bytes| Bytes::from_owner(Sending { bytes, _share: share.clone() });
            response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&sending))))
        };
        self.service.call(request).map_ok(answered).boxed()
    }
}

fn counted(body: Body, room: Arc<Semaphore>, taken: Arc<Mutex<Vec<OwnedSemaphorePermit>>>) -> Body {
    let mut free = FREE_BYTES;
    Body::new(StreamBody::new(BodyStream::new(body).map(move |frame| {
        let frame = frame?;
        let length = frame.data_ref().map_or(0, Bytes::len);
        let counted = u32::try_from(length.saturating_sub(free)).unwrap_or(u32::MAX);
        free = free.saturating_sub(length);
        let busy = |_| Status::unavailable("the agent is busy with other large requests; try again");
        taken.lock().push(room.clone().try_acquire_many_owned(counted).map_err(busy)?);
        Ok::<_, Status>(frame)
    })))
}
