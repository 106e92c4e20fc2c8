//! HSMPushSecret: keeps a path on the token in step with a Secret and with generators.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::duration::{self, DurationError};
use crate::time::Time;
use crate::{GeneratorKind, KEY_PATTERN, PATH_PATTERN, ParentRef, non_empty};

/// Rides out a token's migration to another node.
const DEFAULT_DELETION_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DELETION_TIMEOUT: Duration = Duration::from_secs(3600);

/// What to store, and where.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMPushSecret",
    plural = "hsmpushsecrets",
    shortname = "hsmpush",
    category = "hsm",
    namespaced,
    status = "HSMPushSecretStatus",
    derive = "PartialEq",
    doc = "Stores a Secret's keys, and generated ones, on the token.",
    printcolumn(name = "Path", type_ = "string", json_path = ".status.path"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Last Push", type_ = "date", json_path = ".status.lastPushTime"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct HSMPushSecretSpec {
    /// Where to store the keys.
    pub destination: Option<Destination>,
    /// The keys. Generators win over templates, and templates over the Secret's own keys.
    pub push: Push,
    /// None (the default) leaves alone the keys that this resource does not own, and its own while the source is
    /// not known to be newer. Replace overwrites both. IfNotExists copies only the keys that the token lacks.
    pub update_policy: Option<UpdatePolicy>,
    /// None (the default) leaves the keys on the token when this resource goes. Delete removes those it owns.
    pub deletion_policy: Option<PushDeletionPolicy>,
    /// How long a deletion waits for the token before it leaves the keys behind. Default: 1m. At most 1h counts.
    #[schemars(regex(pattern = duration::PATTERN))]
    pub deletion_timeout: Option<String>,
    /// How often to check for a missed change, such as 1h30m. Changes and drift are acted on at once anyway.
    #[schemars(regex(pattern = duration::PATTERN))]
    pub resync_interval: Option<String>,
    /// The operator instance that serves this resource. Default: the default instance.
    pub parent_ref: Option<ParentRef>,
}

/// A place on a token.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// The path, which this namespace must be allowed to write. Default: ns/<namespace>/<name>.
    #[schemars(length(max = 512), regex(pattern = PATH_PATTERN))]
    pub path: Option<String>,
    /// The HSMDevice. Default: the only one, else the one annotated hsm.j5t.io/default: "true".
    pub device_ref: Option<String>,
}

/// The keys to store.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secret) || (has(self.generators) && size(self.generators) > 0)",
    "message": "give a secret, generators or both",
}]))]
pub struct Push {
    /// A Secret in this namespace.
    pub secret: Option<PushSource>,
    /// Keys to generate. Each is generated once, and changes only by rotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["destinationSecretName"])
    )]
    pub generators: Vec<GeneratedKey>,
}

/// The Secret to store.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct PushSource {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = crate::NAME_PATTERN))]
    pub secret_name: String,
    /// If given, it must be this resource's own namespace.
    pub secret_namespace: Option<String>,
    /// Builds the keys from those of the Secret.
    pub template: Option<PushTemplate>,
}

/// Templates, in Jinja syntax.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct PushTemplate {
    /// The keys to store. A template sees each of the Secret's keys as a variable, and as keys["tls.crt"].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 10_000))]
    pub data: BTreeMap<String, String>,
    /// Store the Secret's own keys beside those of data.
    pub include_all_secrets: Option<bool>,
}

/// A key to generate.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct GeneratedKey {
    /// The key's name on the token. After a rotation, <name>.previous holds the value before.
    #[schemars(length(max = 244), regex(pattern = KEY_PATTERN))]
    pub destination_secret_name: String,
    /// The ClusterGenerator to use.
    pub generator_ref: GeneratorRef,
    /// Generate a new value this long after the last, such as 30d. Default: the ClusterGenerator's.
    #[schemars(regex(pattern = duration::PATTERN))]
    pub rotate_every: Option<String>,
}

/// Names a ClusterGenerator.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq, Eq)]
pub struct GeneratorRef {
    /// If given, the ClusterGenerator's spec.kind must be this.
    pub kind: Option<GeneratorKind>,
    /// The ClusterGenerator's name.
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpdatePolicy {
    #[default]
    None,
    Replace,
    IfNotExists,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushDeletionPolicy {
    None,
    Delete,
}

impl HSMPushSecret {
    pub fn destination_path(&self) -> String {
        let given = self.spec.destination.as_ref().and_then(|destination| non_empty(&destination.path));
        let part = |text: &Option<String>| text.clone().unwrap_or_default();
        given.map_or_else(
            || format!("ns/{}/{}", part(&self.metadata.namespace), part(&self.metadata.name)),
            str::to_owned,
        )
    }
}

impl HSMPushSecretSpec {
    pub fn device(&self) -> Option<&str> {
        self.destination.as_ref().and_then(|destination| non_empty(&destination.device_ref))
    }

    pub fn replaces(&self) -> bool {
        self.update_policy == Some(UpdatePolicy::Replace)
    }

    pub fn cleans_up(&self) -> bool {
        self.deletion_policy == Some(PushDeletionPolicy::Delete)
    }

    /// Never an error, since nothing may hold a deletion up for good.
    pub fn clean_up_limit(&self) -> Duration {
        let given = non_empty(&self.deletion_timeout)
            .map(|text| duration::parse(text).unwrap_or(MAX_DELETION_TIMEOUT));
        given.unwrap_or(DEFAULT_DELETION_TIMEOUT).min(MAX_DELETION_TIMEOUT)
    }

    pub fn resync(&self) -> Result<Option<Duration>, DurationError> {
        Ok(non_empty(&self.resync_interval)
            .map(duration::parse)
            .transpose()?
            .filter(|interval| !interval.is_zero()))
    }
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct HSMPushSecretStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true while the token holds every key as the spec asks. Otherwise it says why, and what to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The HSMDevice last pushed to.
    pub device: Option<String>,
    /// The path last pushed to.
    pub path: Option<String>,
    /// The keys there that this resource owns. This is a report: the token's own record decides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owned_keys: Vec<String>,
    /// The keys that it would store, but that someone else put there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<String>,
    /// When it last wrote to the token.
    pub last_push_time: Option<Time>,
    /// When a generated key next rotates.
    pub next_rotation_time: Option<Time>,
    /// The keys that it does not write until a person decides. The Ready condition says how.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_keys: Vec<String>,
    /// The keys that it has generated. One that goes missing from the token is not generated again unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated_keys: Vec<GeneratedKeyStatus>,
    /// The store last pushed to.
    pub store_id: Option<String>,
    /// The version of the path then. Opaque: it says nothing about the data.
    pub version: Option<String>,
    /// That version held the source's keys and no other, so the source alone can bring it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub source_only: bool,
    /// When the source was found to be what the token holds. A later state of it is newer than the token's.
    pub source_matched: Option<SourceMatch>,
    /// Digests of the values that the hsm.j5t.io/force-sync annotation has had. Only a new one ends a hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen_force_syncs: Vec<String>,
}

/// What is remembered of a generated key.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct GeneratedKeyStatus {
    /// The key's name.
    pub key: String,
    /// When it was last generated, or was found to be missing.
    pub generated_at: Option<Time>,
    /// Digests of the hsm.j5t.io/rotate annotations that need no further answer, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered_rotations: Vec<String>,
}

/// A moment at which the source and the token agreed.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct SourceMatch {
    /// This resource's generation.
    pub generation: i64,
    /// The source's resourceVersion then, or when a push of it last began.
    pub resource_version: String,
    /// Names the pushes that the token held. Opaque: it says nothing about the data.
    pub pushes: String,
}
