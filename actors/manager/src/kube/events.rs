//! Events: for trouble and its end, never for routine.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use super::request;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Events(Recorder);

impl Events {
    pub fn new(client: Client) -> Self {
        Self(Recorder::new(client, Reporter { controller: hsm_crds::names::OPERATOR.into(), instance: None }))
    }

    pub async fn normal(&self, about: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.publish(about.object_ref(&()), EventType::Normal, reason, note).await;
    }

    pub async fn warning(&self, about: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.publish(about.object_ref(&()), EventType::Warning, reason, note).await;
    }

    /// Status holds the facts, so an Event that cannot be posted is only logged.
    pub async fn publish(
        &self,
        about: k8s_openapi::api::core::v1::ObjectReference,
        type_: EventType,
        reason: &str,
        note: &str,
    ) {
        // The recorder folds Events that differ only in their notes into the first, and so drops the later notes.
        let action = format!("Reconcile-{}", hsm_proto::naming::short_hash(note, 8));
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned());
        let event = Event { type_, reason: reason.into(), note, action, secondary: None };
        if let Err(error) = Box::pin(request(self.0.publish(&event, &about))).await {
            tracing::debug!("could not post the Event {reason}: {error}");
        }
    }
}
