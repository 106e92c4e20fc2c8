//! Events: for trouble and its end, never for routine.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_crds::names::{OPERATOR, stem};
use hsm_proto::naming::short_hash;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, Patch},
    runtime::events::EventType,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{ApiError, request};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// Leaves room for the time in a name of 253 characters. kube's recorder leaves none, which is why it is not used.
const MAX_STEM_BYTES: usize = 236;
/// An Event that comes again this soon is counted, and not made anew.
const SERIES_GAP: Duration = Duration::from_secs(6 * 60);
const MOST_REMEMBERED: usize = 1024;

#[derive(Clone)]
pub struct Events {
    client: Client,
    /// The latest is last.
    recent: Arc<Mutex<VecDeque<Posted>>>,
}

struct Posted {
    /// Of the object, the reason and the note.
    digest: String,
    name: String,
    count: i32,
    at: Instant,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, recent: Arc::default() }
    }

    pub async fn normal(&self, about: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.publish(about.object_ref(&()), EventType::Normal, reason, note).await;
    }

    pub async fn warning(&self, about: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.publish(about.object_ref(&()), EventType::Warning, reason, note).await;
    }

    /// Status holds the facts, so an Event that cannot be posted is only logged.
    pub async fn publish(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) {
        let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
        if let Err(error) = Box::pin(self.post(about, type_, reason, note)).await {
            tracing::debug!("could not post the Event {reason}: {error}");
        }
    }

    async fn post(
        &self,
        about: ObjectReference,
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> Result<(), ApiError> {
        let api =
            Api::<Event>::namespaced(self.client.clone(), about.namespace.as_deref().unwrap_or("default"));
        let facts = json!([about.kind, about.namespace, about.name, about.uid, reason, note]);
        let (digest, now) = (short_hash(&facts.to_string(), 32), MicroTime(Timestamp::now()));
        let (name, count) = match self.take_recent(&digest) {
            Some(Posted { name, count, .. }) => {
                let series = json!({"series": {"count": count.saturating_add(1), "lastObservedTime": now}});
                request(api.patch(&name, &Default::default(), &Patch::Merge(series))).await?;
                (name, count.saturating_add(1))
            }
            None => {
                let stem = stem(about.name.as_deref().unwrap_or(OPERATOR), MAX_STEM_BYTES);
                let name = format!("{stem}.{:x}", now.0.as_nanosecond());
                let event = Event {
                    metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
                    event_time: Some(now),
                    regarding: Some(about),
                    type_: Some(if type_ == EventType::Normal { "Normal" } else { "Warning" }.into()),
                    reason: Some(reason.into()),
                    note: Some(note.into()),
                    action: Some("Reconcile".into()),
                    reporting_controller: Some(OPERATOR.into()),
                    reporting_instance: Some(OPERATOR.into()),
                    ..Event::default()
                };
                request(api.create(&Default::default(), &event)).await?;
                (name, 1)
            }
        };
        let mut recent = self.recent.lock();
        recent.push_back(Posted { digest, name, count, at: Instant::now() });
        if recent.len() > MOST_REMEMBERED {
            recent.pop_front();
        }
        Ok(())
    }

    fn take_recent(&self, digest: &str) -> Option<Posted> {
        let mut recent = self.recent.lock();
        let index = recent.iter().rposition(|posted| posted.digest == digest)?;
        recent.remove(index).filter(|posted| posted.at.elapsed() < SERIES_GAP)
    }
}
