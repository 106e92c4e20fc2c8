//! The operator's resources, and what a change of a secret reaches through them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResourceQuery {
    /// Words, each of which must be in the kind, the namespace, the name or the reason.
    pub search: Option<String>,
    /// The most resources in the reply: 200 by default.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    /// Failing ones first.
    pub resources: Vec<ResourceItem>,
    /// Those that the caller may see.
    pub total: usize,
    /// Those of them that are not ready.
    pub failing: usize,
    /// Those of them that match the search.
    pub matching: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceItem {
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    pub reason: String,
    /// If it is not ready, the cause and the fix.
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reach {
    pub secrets: Vec<ReachedSecret>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReachedSecret {
    /// As `namespace/name`.
    pub name: String,
    /// The kind and name of the resource that writes it.
    pub through: String,
    /// False if that resource has `autoSync: false`, or copies the Secret of one that has.
    pub follows: bool,
    /// Those that restart when a key that they use changes, as `Kind/name`. Null if restarts are off or not known
    /// yet, or if the caller may not list in that namespace.
    pub workloads: Option<Vec<String>>,
}

/// Whether each word of `search` is in one of the texts, in either case.
pub fn has_words(search: &str, texts: &[&str]) -> bool {
    search.split_whitespace().all(|word| {
        let word = word.to_lowercase();
        texts.iter().any(|text| text.to_lowercase().contains(&word))
    })
}
