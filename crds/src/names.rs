//! Well-known labels, annotations and finalizers. These are public contract.

pub const GROUP: &str = "hsm.j5t.io";
/// The product's name, as a label value and a field manager.
pub const OPERATOR: &str = "hsm-secrets-operator";

const MAX_NAME_BYTES: usize = 253;

/// The start of an object's name, cut so that a suffix which begins with `.` or `-` gives a valid name.
pub fn stem(name: &str, length: usize) -> &str {
    name[..name.floor_char_boundary(length)].trim_end_matches(['.', '-'])
}

/// The HSMPool that an HSMDevice owns.
pub fn pool_name(device: &str) -> String {
    match format!("{device}-pool") {
        name if name.len() <= MAX_NAME_BYTES => name,
        _ => format!("{}-{}-pool", stem(device, 220), hsm_proto::naming::short_hash(device, 10)),
    }
}

pub mod labels {
    pub const APP_NAME: &str = "app.kubernetes.io/name";
    pub const APP_INSTANCE: &str = "app.kubernetes.io/instance";
    pub const APP_COMPONENT: &str = "app.kubernetes.io/component";
    pub const APP_PART_OF: &str = "app.kubernetes.io/part-of";
    pub const APP_MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// The HSMDevice that a pool or a workload belongs to.
    pub const DEVICE: &str = "hsm.j5t.io/device";
    pub const SERIAL_NUMBER: &str = "hsm.j5t.io/serial-number";
    pub const DEVICE_PATH: &str = "hsm.j5t.io/device-path";
    /// On a Secret that we write, with the value [`OPERATOR`](super::OPERATOR).
    pub const MANAGED_BY: &str = "managed-by";
    /// On a Secret: the path it came from, as far as a label can hold it.
    pub const HSM_PATH: &str = "hsm-path";
    /// `"true"` on a copy of data that an adoption or a merge replaced.
    pub const REPLACED_DATA: &str = "hsm.j5t.io/replaced-data";
    /// `"true"` on the record of an adopted Secret's labels and annotations.
    pub const ADOPTION_RECORD: &str = "hsm.j5t.io/adoption-record";
}

pub mod annotations {
    /// `"true"` on the HSMDevice that serves resources without a `deviceRef`.
    pub const DEFAULT_DEVICE: &str = "hsm.j5t.io/default";
    /// `"true"` on an HSMDevice asks for discovery pods without host mounts.
    pub const TEST_MODE: &str = "hsm.j5t.io/test-mode";
    /// `"false"` on any of our resources but an HSMPool keeps Helm, Flux and Argo CD from waiting until it is ready.
    pub const WAIT: &str = "hsm.j5t.io/wait";
    /// A new value makes an HSMSecret sync once more, also with `autoSync: false` or from another store, and
    /// makes an HSMPushSecret push a source that it holds back.
    pub const FORCE_SYNC: &str = "hsm.j5t.io/force-sync";

    /// A new value on an HSMPushSecret or a ClusterGenerator rotates its generated keys once.
    pub const ROTATE: &str = "hsm.j5t.io/rotate";
    /// `"true"` on an HSMPushSecret lets it store values that another tool has encrypted.
    pub const ALLOW_CIPHERTEXT: &str = "hsm.j5t.io/allow-ciphertext";
    /// `"true"` on a workload restarts it when a Secret that we write and it uses changes, and `"all"` when any
    /// Secret or ConfigMap that it uses does.
    pub const AUTO_RELOAD: &str = "hsm.j5t.io/auto-reload";
    /// On a pod template: the opaque stamp that restarts it.
    pub const RELOADED: &str = "hsm.j5t.io/reloaded";
    /// On a Secret: the namespaces, separated by commas, whose SecretReplicas may copy it.
    pub const REPLICATE_TO: &str = "hsm.j5t.io/replicate-to";
    /// On a replica's copy: its source, as `<namespace>/<name>`.
    pub const REPLICA_OF: &str = "hsm.j5t.io/replica-of";
    /// On a replica's copy of a Secret of this cluster: that Secret's UID.
    pub const SOURCE_UID: &str = "hsm.j5t.io/source-uid";
    /// On a copy of replaced data: the Secret that held it.
    pub const REPLACED_IN: &str = "hsm.j5t.io/replaced-in";
    /// `"true"` on the operator's Deployment makes SecretReplicas stand down.
    pub const UNINSTALLING: &str = "hsm.j5t.io/uninstalling";

    /// On an object that we write: the resource that it belongs to, as `<kind>/<name>`.
    pub const OWNER: &str = "hsm.j5t.io/owner";
    /// On one that is not a Secret: that resource's UID.
    pub const OWNER_UID: &str = "hsm.j5t.io/owner-uid";
    /// On a Secret: the labels and annotations that we set, so that we can remove them again.
    pub const MANAGED_METADATA: &str = "hsm.j5t.io/managed-metadata";
    /// On a Secret, followed by a digest of a resource's name: the keys that it merged in.
    pub const MERGED_PREFIX: &str = "hsm.j5t.io/merged-";

    // On a Secret: where its data came from.
    pub const DEVICE: &str = "hsm.j5t.io/device";
    /// Further sources, as `<path>@<version>,...`.
    pub const SOURCES: &str = "hsm.j5t.io/sources";
    pub const STORE_ID: &str = "hsm.j5t.io/store-id";
    pub const PATH: &str = "hsm.j5t.io/path";
    pub const VERSION: &str = "hsm.j5t.io/version";

    // On a Secret: the stored secret's metadata.
    pub const DESCRIPTION: &str = "hsm.j5t.io/description";
    pub const FORMAT: &str = "hsm.j5t.io/format";
    pub const DATA_TYPE: &str = "hsm.j5t.io/data-type";
    pub const SOURCE: &str = "hsm.j5t.io/source";
    pub const CREATED_AT: &str = "hsm.j5t.io/created-at";
}

pub mod finalizers {
    /// On an HSMPushSecret with `deletionPolicy: Delete`.
    pub const PUSH: &str = "hsm.j5t.io/delete-pushed-keys";
    /// The Go operator's. We never add it, and remove it where we find it.
    pub const GO_HSM_SECRET: &str = "hsmsecret.hsm.j5t.io/finalizer";
}
