//! The pool's own Secret. It has no owner, so that deleting the HSMDevice forgets no rejected PIN.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use hsm_crds::names::{self, labels};
use hsm_proto::{StoreId, Value, naming};
use hsm_supervisor::Published;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::PostParams, core::ObjectMeta};

use serde::{Deserialize, Serialize};

use hsm_store::{HighWaterMarks, Serial, Store};

use super::PoolState;
use crate::kube::{ApiError, request};

const STATE_KEY: &str = "state.json";
const NEWEST_FORMAT: u32 = 2;
const COMPONENT: &str = "pool-state";

#[derive(Debug, Clone, thiserror::Error)]
pub enum StateError {
    #[error("cannot reach the pool's state in Secret {0}: {1}")]
    Api(String, ApiError),
    #[error(
        "Secret {0} should hold the pool's state, and holds something else or a later release's; restore it, or \
         delete it to start again without admissions and remembered PINs"
    )]
    Unreadable(String),
    #[error("someone else has changed the pool's state in Secret {0}")]
    Superseded(String),
    #[error(transparent)]
    Random(#[from] hsm_proto::RandomError),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Document {
    format: u32,
    /// Rises with each change, which tells a restored copy of the Secret from another manager's write.
    #[serde(default)]
    sequence: u64,
    pub pool: PoolState,
    pub marks: HighWaterMarks,
}

#[derive(Default)]
struct Stored {
    /// None if there is no Secret.
    version: Option<String>,
    document: Value,
    sequence: u64,
    /// A write whose reply was lost may have left one of these instead.
    unconfirmed: Vec<Value>,
}

impl Stored {
    /// Whether `held` is from before our last save, as after an etcd restore. What is in memory then counts:
    /// going back would bring back a PIN that no longer works.
    fn is_ahead_of(&self, held: &Value) -> bool {
        Document::parse(held).is_some_and(|held| held.sequence < self.sequence)
    }
}

pub struct StateSecret {
    api: Api<Secret>,
    pub secret_name: String,
    device: String,
    state: Published<PoolState>,
    stored: tokio::sync::Mutex<Stored>,
    /// Made from the saved high-water marks, which are saved again from it.
    pub store: Store,
    /// The members whose admission a restart would find.
    pub saved_members: Arc<Published<BTreeSet<Serial>>>,
    /// The pool must restart and load again.
    pub superseded: Published<bool>,
}

/// A change is saved in the background; call `save` where it must be saved first.
impl Deref for StateSecret {
    type Target = Published<PoolState>;

    fn deref(&self) -> &Self::Target {
        &self.state
    }
}

async fn fetch(api: &Api<Secret>, name: &str) -> Result<Option<Secret>, StateError> {
    request(api.get_opt(name)).await.map_err(|error| StateError::Api(name.into(), error))
}

fn document_of(secret: &Secret) -> Value {
    let bytes = secret.data.as_ref().and_then(|data| data.get(STATE_KEY));
    Value::new(bytes.map(|bytes| bytes.0.clone()).unwrap_or_default())
}

impl Document {
    /// serde's own message could quote a PIN, so none is given.
    pub fn parse(bytes: &Value) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes.expose())
            .ok()
            .filter(|document| (1..=NEWEST_FORMAT).contains(&document.format))
    }

    /// It has the oldest format that holds it whole. Release 1.0.0 would drop displaced PINs and the note of
    /// uncounted copies, and so must refuse them.
    pub fn new(sequence: u64, pool: PoolState, marks: HighWaterMarks) -> Self {
        let has_displaced = pool.pins.values().any(|history| !history.displaced.is_empty());
        Self {
            format: if has_displaced || marks.has_copies_to_count() { 2 } else { 1 },
            sequence,
            pool,
            marks,
        }
    }
}

impl StateSecret {
    pub async fn load(api: Api<Secret>, device: &str) -> Result<Self, StateError> {
        let secret_name = Self::secret_name(device);
        let (stored, pool, marks) = match fetch(&api, &secret_name).await? {
            None => (Stored::default(), PoolState::default(), HighWaterMarks::new(StoreId::random()?)),
            Some(secret) => {
                let document = document_of(&secret);
                let Document { pool, marks, sequence, .. } =
                    Document::parse(&document).ok_or_else(|| StateError::Unreadable(secret_name.clone()))?;
                let version = secret.metadata.resource_version;
                (Stored { version, document, sequence, unconfirmed: Vec::new() }, pool, marks)
            }
        };
        let loaded = Self {
            api,
            secret_name,
            device: device.into(),
            store: Store::new(marks),
            saved_members: Arc::default(),
            state: Published::default(),
            stored: stored.into(),
            superseded: Published::default(),
        };
        loaded.saved_members.set(pool.members.keys().cloned().collect());
        loaded.state.set(pool);
        Ok(loaded)
    }

    fn secret_name(device: &str) -> String {
        match format!("{device}-pool-state") {
            name if name.len() <= 253 => name,
            _ => naming::distinct_name(&[device, COMPONENT], naming::MAX_NAME_LENGTH),
        }
    }

    /// The watch shows the Secret at this resourceVersion, or gone. Unless that is our last write, someone deleted
    /// it or put an older one back, and the next `save` writes even if nothing has changed.
    pub(super) async fn note_watched(&self, version: Option<&String>) -> Result<(), StateError> {
        let mut stored = self.stored.lock().await;
        if stored.version.as_ref() == version {
            return Ok(());
        }
        // The watch may only be late.
        let current = fetch(&self.api, &self.secret_name).await?;
        let held = current.as_ref().map(document_of).unwrap_or_default();
        if held.is_empty() || stored.is_ahead_of(&held) {
            let version = current.and_then(|secret| secret.metadata.resource_version);
            *stored = Stored { version, document: held, sequence: stored.sequence, unconfirmed: Vec::new() };
        }
        Ok(())
    }

    /// Returns once the state, as it is now, is in the Secret. Says whether that took a write.
    pub async fn save(&self) -> Result<bool, StateError> {
        let (marks, wrote) = Box::pin(self.write_if_changed()).await?;
        self.store.note_saved(&marks);
        Ok(wrote)
    }

    async fn write_if_changed(&self) -> Result<(HighWaterMarks, bool), StateError> {
        let mut stored = self.stored.lock().await;
        let mut document = Document::new(stored.sequence, self.state.get(), self.store.marks_to_save());
        let is_stored = |held: Document| held == document && stored.unconfirmed.is_empty();
        if Document::parse(&stored.document).is_some_and(is_stored) {
            return Ok((document.marks, false));
        }
        document.sequence += 1;
        let bytes = Value::new(
            serde_json::to_vec(&document).map_err(|_| StateError::Unreadable(self.secret_name.clone()))?,
        );
        let mut written = self.write(&document.pool, &bytes, stored.version.clone()).await;
        if written.as_ref().is_err_and(|error| error.is_conflict() || error.is_not_found()) {
            let current = fetch(&self.api, &self.secret_name).await?;
            let ours = |held: Value| {
                !held.is_empty()
                    && ([&stored.document, &bytes].contains(&&held)
                        || stored.unconfirmed.contains(&held)
                        || stored.is_ahead_of(&held))
            };
            if current.as_ref().is_some_and(|secret| !ours(document_of(secret))) {
                self.superseded.set(true);
                return Err(StateError::Superseded(self.secret_name.clone()));
            }
            let version = current.and_then(|secret| secret.metadata.resource_version);
            written = self.write(&document.pool, &bytes, version).await;
        }
        if !stored.unconfirmed.contains(&bytes) {
            stored.unconfirmed.push(bytes.clone());
        }
        let version = written.map_err(|error| StateError::Api(self.secret_name.clone(), error))?;
        *stored = Stored { version, document: bytes, sequence: document.sequence, unconfirmed: Vec::new() };
        self.saved_members.set(document.pool.members.into_keys().collect());
        Ok((document.marks, true))
    }

    async fn write(
        &self,
        pool: &PoolState,
        document: &Value,
        version: Option<String>,
    ) -> Result<Option<String>, ApiError> {
        let mut data = BTreeMap::from([(STATE_KEY.to_owned(), ByteString(document.expose().to_vec()))]);
        // Also under keys of their own, where a person who needs one can find it.
        for (serial, so_pin) in &pool.so_pins {
            data.insert(so_pin_key(serial), ByteString(so_pin.0.expose().to_vec()));
        }
        let labels = [(labels::APP_MANAGED_BY, names::OPERATOR), (labels::APP_COMPONENT, COMPONENT)];
        let metadata = ObjectMeta {
            name: Some(self.secret_name.clone()),
            labels: Some(labels.map(|(name, value)| (name.into(), value.into())).into()),
            annotations: Some([(labels::DEVICE.into(), self.device.clone())].into()),
            resource_version: version,
            ..ObjectMeta::default()
        };
        let secret = Secret { metadata, data: Some(data), ..Secret::default() };
        let parameters = PostParams::default();
        let written = match secret.metadata.resource_version {
            Some(_) => request(self.api.replace(&self.secret_name, &parameters, &secret)).await,
            None => request(self.api.create(&parameters, &secret)).await,
        };
        Ok(written?.metadata.resource_version)
    }
}

pub fn so_pin_key(serial: &str) -> String {
    format!("so-pin.{}", naming::distinct_name(&[serial], naming::MAX_NAME_LENGTH))
}
