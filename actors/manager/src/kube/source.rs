//! Lists and watches one kind in one namespace, or in all.
//!
//! kube's watcher would hold each page of a list whole, other people's large annotations included, and it does not
//! say when a failed watch has resumed.

use std::{sync::Arc, time::Duration};

use futures::AsyncBufRead;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::{ObjectMeta, Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Watchable, json::Reader};
use crate::kube::{ApiError, request};

/// A reply that has not ended this long after the server should have ended it is on a dead connection.
const GRACE: Duration = Duration::from_secs(5);
const PAGE_SIZE: u32 = 500;

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    /// Empty for the whole cluster.
    pub namespace: Arc<str>,
    /// Whether the rest goes on without it, while it cannot be listed.
    pub may_fail_alone: bool,
    pub collection: Request,
    pub metadata_only: bool,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// How long one watch request lasts. It bounds how long a revoked credential or a dead connection goes unnoticed.
    pub watch_seconds: u32,
}

/// Takes in objects as JSON. It alone knows their type, so that the rest is not compiled for each kind.
pub trait Sink: Send {
    fn listed(&mut self, object: &str) -> Result<(), ApiError>;
    fn list_ended(&mut self) {}
    /// The server has accepted a watch.
    fn watching(&mut self);
    /// It has sent an event, or ended the watch in good order.
    fn answered(&mut self) {}
    /// A list follows.
    fn failed(&mut self, _: &ApiError) {}
    /// Gives the object's resourceVersion.
    fn applied(&mut self, object: &str) -> Result<Option<String>, ApiError>;
    fn deleted(&mut self, object: &ObjectMeta);
}

impl Source {
    /// Every object of a kind in a namespace, or with an empty name in the whole cluster.
    pub fn of<K: Watchable>(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            may_fail_alone: false,
            collection: Request::new(K::url_path(&(), Some(namespace).filter(|name| !name.is_empty()))),
            metadata_only: K::metadata_api(),
            labels: None,
            fields: None,
            watch_seconds: 120,
        }
    }

    /// The same objects, of one namespace.
    pub(super) fn within<K: Watchable>(&self, namespace: &str) -> Self {
        Self {
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            ..Self::of::<K>(&self.client, namespace)
        }
    }

    fn deadline(&self) -> Duration {
        Duration::from_secs(self.watch_seconds.into()) + GRACE
    }

    async fn open(
        &self,
        http: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Reader<impl AsyncBufRead + Unpin + use<>>, ApiError> {
        let http = http.map_err(kube::Error::BuildRequest)?;
        Ok(Reader::new(Box::pin(request(self.client.request_stream(http)).await?)))
    }

    /// Gives the revision from which to watch.
    pub async fn list(&self, sink: &mut dyn Sink) -> Result<String, ApiError> {
        let mut parameters = ListParams::default().limit(PAGE_SIZE);
        (parameters.label_selector, parameters.field_selector) = (self.labels.clone(), self.fields.clone());
        let list = if self.metadata_only { Request::list_metadata } else { Request::list };
        loop {
            let page = read_page(self.open(list(&self.collection, &parameters)).await?, sink);
            let page = timeout(self.deadline(), page).await.map_err(|_| ApiError::TimedOut)??;
            parameters.continue_token = page.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                // Whatever stands between us and the server may answer 200 with something else.
                return page.resource_version.filter(|text| !text.is_empty()).ok_or(ApiError::Unparsable);
            }
        }
    }

    /// Moves `revision` along. After `Ok` the next watch can go on from there, though the connection may have broken.
    pub async fn watch(&self, revision: &mut String, sink: &mut dyn Sink) -> Result<(), ApiError> {
        let mut parameters = WatchParams::default().timeout(self.watch_seconds);
        (parameters.label_selector, parameters.field_selector) = (self.labels.clone(), self.fields.clone());
        let watch = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let events = self.open(watch(&self.collection, &parameters, revision)).await?;
        sink.watching();
        match timeout(self.deadline(), read_events(events, revision, sink)).await {
            Ok(Err(ApiError::Unreachable(_))) => Ok(()),
            Ok(ended) => ended.inspect(|()| sink.answered()),
            Err(_) => Err(ApiError::TimedOut),
        }
    }
}

async fn read_page(
    mut page: Reader<impl AsyncBufRead + Unpin>,
    sink: &mut dyn Sink,
) -> Result<ListMeta, ApiError> {
    let mut metadata = ListMeta::default();
    page.expect(b'{').await?;
    while !page.takes(b'}').await? {
        let field: String = page.value(parse).await??;
        page.expect(b':').await?;
        match &*field {
            "metadata" => metadata = page.value(parse).await??,
            "items" if page.takes(b'[').await? => {
                while !page.takes(b']').await? {
                    page.value(|object| sink.listed(object)).await??;
                    page.takes(b',').await?;
                }
            }
            _ => page.value(|_| ()).await?,
        }
        page.takes(b',').await?;
    }
    Ok(metadata)
}

async fn read_events(
    mut events: Reader<impl AsyncBufRead + Unpin>,
    revision: &mut String,
    sink: &mut dyn Sink,
) -> Result<(), ApiError> {
    while !events.is_at_end().await? {
        let reached = events.value(|event| deliver(event, sink)).await??;
        *revision = reached.filter(|text| !text.is_empty()).ok_or(ApiError::Unparsable)?;
        sink.answered();
    }
    Ok(())
}

/// Gives the revision that the event reaches.
fn deliver(text: &str, sink: &mut dyn Sink) -> Result<Option<String>, ApiError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let event: Event = serde_json::from_str(text).map_err(|_| ApiError::Unparsable)?;
    let text = event.object.get();
    match event.r#type {
        "ADDED" | "MODIFIED" => sink.applied(text),
        "DELETED" => Ok(metadata(text).inspect(|gone| sink.deleted(gone))?.resource_version),
        "BOOKMARK" => Ok(metadata(text)?.resource_version),
        _ => Err(kube::Error::Api(parse::<Status>(text)?.boxed()).into()),
    }
}

pub fn metadata(text: &str) -> Result<ObjectMeta, ApiError> {
    #[derive(Deserialize)]
    struct Any {
        metadata: ObjectMeta,
    }
    Ok(parse::<Any>(text)?.metadata)
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ApiError> {
    serde_json::from_str(text).map_err(|_| ApiError::Unparsable)
}

#[cfg(test)]
mod tests {
    use futures::io::BufReader;

    use super::*;

    const GOOD: &str =
        r#"{"metadata": {"name": "good", "resourceVersion": "1"}, "data": {"k": "é]\"}\u00e9"}}"#;
    const OTHER: &str = r#"{"data": 7, "metadata": {"name": "other", "resourceVersion": "2"}}"#;

    fn in_chunks(text: &[u8], size: usize) -> Reader<impl AsyncBufRead + Unpin> {
        Reader::new(BufReader::with_capacity(size, text))
    }

    impl Sink for Vec<String> {
        fn listed(&mut self, object: &str) -> Result<(), ApiError> {
            self.applied(object).map(drop)
        }

        fn watching(&mut self) {}

        fn applied(&mut self, object: &str) -> Result<Option<String>, ApiError> {
            let object = metadata(object)?;
            self.extend(object.name);
            Ok(object.resource_version)
        }

        fn deleted(&mut self, _: &ObjectMeta) {
            self.push("deleted".into());
        }
    }

    async fn page(text: &[u8], size: usize) -> Result<(Vec<String>, Option<String>), ApiError> {
        let mut names = Vec::new();
        let metadata = read_page(in_chunks(text, size), &mut names).await?;
        Ok((names, metadata.resource_version))
    }

    #[tokio::test]
    async fn a_page_reads_the_same_in_any_chunks_and_never_when_cut_short() {
        let metadata = r#""metadata": {"resourceVersion": "9", "remainingItemCount": 12}"#;
        for (text, names) in [
            (format!(r#"{{"kind":"L",{metadata},"items":[{OTHER},{GOOD}]}}"#), &["other", "good"][..]),
            (format!("{{ \"items\" : [\n{GOOD} ] ,\n{metadata} }}"), &["good"]),
            (format!(r#"{{"items":[],{metadata}}}"#), &[]),
            (format!(r#"{{{metadata},"items":null}}"#), &[]),
        ] {
            for size in 1..=text.len() {
                let (found, revision) = page(text.as_bytes(), size).await.unwrap();
                assert_eq!(
                    (found, revision.as_deref()),
                    (names.iter().map(|it| it.to_string()).collect(), Some("9"))
                );
                assert!(page(&text.as_bytes()[..size - 1], 7).await.is_err(), "{text} cut at {size}");
            }
        }
    }

    #[tokio::test]
    async fn events_move_the_revision_until_an_error() {
        let event = |kind, object| format!("{{\"object\":{object},\"type\":\"{kind}\"}}\n");
        let text = [
            event("MODIFIED", OTHER),
            event("ADDED", GOOD),
            event("DELETED", OTHER),
            event("BOOKMARK", r#"{"metadata":{"resourceVersion":"5"}}"#),
            event("ERROR", r#"{"kind":"Status","status":"Failure","code":410}"#),
        ]
        .concat();
        for size in [1, 50, text.len()] {
            let (mut revision, mut seen) = (String::new(), Vec::new());
            let ended = read_events(in_chunks(text.as_bytes(), size), &mut revision, &mut seen);
            assert_eq!(ended.await.unwrap_err().code(), Some(410));
            assert_eq!((&*revision, seen.join(", ")), ("5", "other, good, deleted".into()));
        }
    }
}
