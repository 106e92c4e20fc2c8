//! ClusterGenerator: a recipe for random values.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::duration;

pub const DEFAULT_PASSWORD_LENGTH: u32 = 24;
/// 24 of them, as the validation rules assume. No quote, backslash or space, which break too many files.
pub const DEFAULT_SYMBOLS: &str = "!#%()*+,-./:;<=>?@[]^_{}";
pub const DEFAULT_BYTES_LENGTH: u32 = 32;

/// What to generate.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "ClusterGenerator",
    plural = "clustergenerators",
    shortname = "hsmgen",
    category = "hsm",
    status = "ClusterGeneratorStatus",
    derive = "PartialEq",
    doc = "A recipe for random values, which HSMPushSecrets in any namespace may use.",
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.kind"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.generator) || ((!has(self.generator.passwordSpec) || self.kind == 'Password') \
        && (!has(self.generator.uuidSpec) || self.kind == 'UUID') && (!has(self.generator.bytesSpec) || self.kind == 'Bytes'))",
    "message": "generator may hold only the settings of this kind",
}]))]
pub struct ClusterGeneratorSpec {
    /// Password, UUID, Bytes, or a key pair: SSHKey or AgeKey.
    pub kind: GeneratorKind,
    /// The settings of that kind. A change applies from the next value on, and rotates nothing.
    pub generator: Option<GeneratorSettings>,
    /// Generate a new value this long after the last, such as 30d. Default: never.
    #[schemars(regex(pattern = duration::PATTERN))]
    pub rotate_every: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeneratorKind {
    Password,
    #[serde(rename = "UUID")]
    Uuid,
    Bytes,
    #[serde(rename = "SSHKey")]
    SshKey,
    AgeKey,
}

/// The settings of one kind.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct GeneratorSettings {
    /// For the kind Password.
    pub password_spec: Option<PasswordSpec>,
    /// For the kind UUID, which has no settings: it is always version 4.
    pub uuid_spec: Option<UuidSpec>,
    /// For the kind Bytes.
    pub bytes_spec: Option<BytesSpec>,
}

/// A password of digits, symbols and letters.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.?digits.orValue(self.length / 4) + self.?symbols.orValue(self.length / 4) <= self.length",
        "message": "digits and symbols, a quarter of length each by default, add up to more than length",
    },
    {
        "rule": "self.?allowRepeat.orValue(!has(self.digits)) || self.?digits.orValue(self.length / 4) <= 10",
        "message": "more than 10 digits need allowRepeat: true",
    },
    {
        "rule": "self.?allowRepeat.orValue(!has(self.symbols)) || self.?symbols.orValue(self.length / 4) \
            <= (has(self.symbolCharacters) ? size(self.symbolCharacters) : 24)",
        "message": "more symbols than there are symbolCharacters need allowRepeat: true",
    },
    {
        "rule": "self.?allowRepeat.orValue(true) || self.length - self.?digits.orValue(self.length / 4) \
            - self.?symbols.orValue(self.length / 4) <= (self.?noUpper.orValue(false) ? 26 : 52)",
        "message": "more letters than the alphabet has need allowRepeat: true",
    },
]))]
pub struct PasswordSpec {
    /// The number of characters.
    #[schemars(with = "Option<i32>", range(min = 1, max = 4096), extend("default" = DEFAULT_PASSWORD_LENGTH, "nullable" = false))]
    pub length: Option<u32>,
    /// How many are digits. Default: a quarter.
    #[schemars(with = "Option<i32>", range(min = 0, max = 4096))]
    pub digits: Option<u32>,
    /// How many are symbols. Default: a quarter.
    #[schemars(with = "Option<i32>", range(min = 0, max = 4096))]
    pub symbols: Option<u32>,
    /// The symbols to draw from: ASCII punctuation, each once. Default: !#%()*+,-./:;<=>?@[]^_{}
    #[schemars(length(min = 1, max = 32), regex(pattern = r"^[!-/:-@\[-`{-~]+$"), extend("x-kubernetes-validations" = [{
        "rule": "self.split('').all(c, self.indexOf(c) == self.lastIndexOf(c))",
        "message": "list each symbol once",
    }]))]
    pub symbol_characters: Option<String>,
    /// Use no capital letters.
    pub no_upper: Option<bool>,
    /// Whether a character may occur twice. Default: only where a default count leaves no other way.
    pub allow_repeat: Option<bool>,
}

/// A UUID has no settings.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct UuidSpec {}

/// Random bytes, as text.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct BytesSpec {
    /// The number of bytes, before encoding. Default: 32.
    #[schemars(with = "Option<i32>", range(min = 1, max = 4096))]
    pub length: Option<u32>,
    /// hex (the default) or base64.
    pub encoding: Option<Encoding>,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
}

/// What the operator last observed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ClusterGeneratorStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true if the settings can be met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
