//! The reasons of conditions and Events. Users match on these, so they are public contract.

// Any kind.
pub const READY: &str = "Ready";
pub const INVALID_SPEC: &str = "InvalidSpec";
/// The API server refused or failed a request of ours.
pub const API_ERROR: &str = "APIError";
/// An Event: trouble has ended.
pub const RECOVERED: &str = "Recovered";

// HSMDevice and HSMPool. A token's state, such as PinRejected, serves as a reason too.
pub const WRONG_NAMESPACE: &str = "WrongNamespace";
pub const NO_TOKEN: &str = "NoToken";
/// The pool's own Secret cannot be read.
pub const STATE_UNAVAILABLE: &str = "StateUnavailable";
pub const PIN_UNAVAILABLE: &str = "PinUnavailable";
pub const PENDING_APPROVAL: &str = "PendingApproval";
pub const PIN_REJECTED: &str = "PinRejected";
pub const UNINITIALIZED: &str = "Uninitialized";
pub const PIN_ROTATED: &str = "PinRotated";
pub const CONFLICTING_WRITES: &str = "ConflictingWrites";
pub const TOKEN_FOUND: &str = "TokenFound";
pub const TOKEN_LOST: &str = "TokenLost";
pub const TOKEN_MIGRATED: &str = "TokenMigrated";
pub const TOKEN_REMOVED: &str = "TokenRemoved";
/// `spec.backup.url` cannot be reached, or refuses.
pub const DESTINATION_UNAVAILABLE: &str = "DestinationUnavailable";
/// A backup would lack what a token that is damaged or away holds.
pub const STORE_INCOMPLETE: &str = "StoreIncomplete";
pub const ONE_COPY_NO_BACKUP: &str = "OneCopyNoBackup";

// Resources that use a pool.
pub const IN_SYNC: &str = "InSync";
pub const ACCESS_DENIED: &str = "AccessDenied";
/// No HSMDevice has the name in `deviceRef`, or there is none at all.
pub const DEVICE_NOT_FOUND: &str = "DeviceNotFound";
/// There are several HSMDevices and nothing says which to use.
pub const DEVICE_AMBIGUOUS: &str = "DeviceAmbiguous";
/// No token can say what the path holds.
pub const TOKEN_UNAVAILABLE: &str = "TokenUnavailable";
pub const PATH_NOT_FOUND: &str = "PathNotFound";
pub const PATH_DELETED: &str = "PathDeleted";
/// The reachable tokens hold an older version than the Secret does.
pub const STALE_TOKEN: &str = "StaleToken";
/// The tokens hold another store than the one that this resource used.
pub const OTHER_STORE: &str = "OtherStore";
pub const TOKEN_DAMAGED: &str = "TokenDamaged";
/// The tokens differ in a way that only a person can settle.
pub const TOKENS_DISAGREE: &str = "TokensDisagree";
pub const TOKEN_FULL: &str = "TokenFull";
pub const TOO_FEW_COPIES: &str = "TooFewCopies";

/// An Event: a namespace takes too much of the manager's memory, and is not served.
pub const NAMESPACE_SUSPENDED: &str = "NamespaceSuspended";
/// It depends on a namespace that is suspended or cannot be listed.
pub const NAMESPACE_UNAVAILABLE: &str = "NamespaceUnavailable";

// Resources that write a Secret.
/// The Secret exists and is not this resource's.
pub const SECRET_CONFLICT: &str = "SecretConflict";
/// The data does not suit the Secret's type.
pub const INVALID_SECRET_DATA: &str = "InvalidSecretData";
pub const FORBIDDEN_SECRET_TYPE: &str = "ForbiddenSecretType";
pub const SECRET_IMMUTABLE: &str = "SecretImmutable";
/// An immutable Secret was replaced, and a kubelet still gives pods the earlier one.
pub const STALE_ON_NODES: &str = "StaleOnNodes";
/// `creationPolicy: Merge` has no Secret to merge into.
pub const SECRET_MISSING: &str = "SecretMissing";
pub const SECRET_TERMINATING: &str = "SecretTerminating";
pub const KEY_NOT_FOUND: &str = "KeyNotFound";
pub const TEMPLATE_ERROR: &str = "TemplateError";
/// The token has changed since the one sync that `autoSync: false` allows.
pub const AUTO_SYNC_OFF: &str = "AutoSyncOff";
/// An Event: data that was not ours is kept in another Secret.
pub const REPLACED_DATA_KEPT: &str = "ReplacedDataKept";

// Sealed values.
/// It is no age file, or not a whole one.
pub const SEALED_VALUE_INVALID: &str = "SealedValueInvalid";
/// It was not sealed for this namespace, name and key.
pub const SEALED_FOR_ANOTHER: &str = "SealedForAnother";
pub const SEALING_KEY_UNKNOWN: &str = "SealingKeyUnknown";

// HSMPushSecret.
pub const PUSHED: &str = "Pushed";
pub const SOURCE_NOT_FOUND: &str = "SourceNotFound";
pub const GENERATOR_UNAVAILABLE: &str = "GeneratorUnavailable";
/// An Event: a value was generated.
pub const GENERATED: &str = "Generated";
/// A key that was generated before is gone from the token, and only a person may have it generated again.
pub const GENERATED_KEY_MISSING: &str = "GeneratedKeyMissing";
/// An Event: keys were replaced from another Secret than the one that they came from.
pub const SOURCE_REPLACED: &str = "SourceReplaced";
/// The source differs from what was pushed, and may be older or unrelated.
pub const SOURCE_NOT_NEWER: &str = "SourceNotNewer";
/// A person has rolled keys back, and the source would undo that.
pub const ROLLED_BACK: &str = "RolledBack";
/// An Event: what a write replaced found no room in the history.
pub const PREDECESSOR_NOT_KEPT: &str = "PredecessorNotKept";
/// Someone else's key is in the way.
pub const KEY_CONFLICT: &str = "KeyConflict";
/// The source Secret is itself filled from the destination.
pub const FEEDBACK_LOOP: &str = "FeedbackLoop";
pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
pub const RATE_LIMITED: &str = "RateLimited";
/// An Event: a deletion gave up waiting for the token.
pub const KEYS_LEFT_BEHIND: &str = "KeysLeftBehind";

// Workloads, as Events.
/// Its pod template has changed.
pub const RELOAD_REQUESTED: &str = "ReloadRequested";
/// Its pods are not being replaced.
pub const RELOAD_HELD: &str = "ReloadHeld";
/// All its pods have been replaced.
pub const RELOADED: &str = "Reloaded";

// ClusterHSMSecret.
/// Some HSMSecrets have not synced yet.
pub const PENDING: &str = "Pending";
pub const NAMESPACES_FAILING: &str = "NamespacesFailing";
/// A namespace has an HSMSecret of that name already.
pub const NAME_TAKEN: &str = "NameTaken";

// SecretReplica.
pub const INVALID_KUBECONFIG: &str = "InvalidKubeconfig";
pub const HUB_NOT_ALLOWED: &str = "HubNotAllowed";
pub const HUB_UNREACHABLE: &str = "HubUnreachable";
pub const HUB_REFUSED: &str = "HubRefused";
pub const UNINSTALLING: &str = "Uninstalling";

// SecretService.
pub const KEYS_SKIPPED: &str = "KeysSkipped";
pub const INVALID_SERVICE_NAME: &str = "InvalidServiceName";
pub const INVALID_ADDRESS: &str = "InvalidAddress";
pub const ADDRESS_NOT_ALLOWED: &str = "AddressNotAllowed";
pub const SERVICE_CONFLICT: &str = "ServiceConflict";
pub const IP_FAMILY_UNAVAILABLE: &str = "IPFamilyUnavailable";
