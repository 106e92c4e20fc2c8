//! Kubernetes Secrets: their data, and what else it takes to make one again.

use std::collections::BTreeMap;

use super::{
    Problem,
    document::{Node, Pairs, from_base64},
};

/// The types that the cluster or Helm makes for itself.
const NOT_IMPORTED: [(&str, &str); 3] = [
    ("helm.sh/release.v1", "Helm's record of a release"),
    ("kubernetes.io/service-account-token", "a ServiceAccount's token, which the cluster issues"),
    ("bootstrap.kubernetes.io/token", "a bootstrap token, which grants access to the cluster"),
];

/// All of a Secret but its data.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Manifest {
    pub name: String,
    pub namespace: Option<String>,
    /// `None` for Opaque.
    pub type_: Option<String>,
    pub immutable: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The kind and the name of the resource that controls it.
    pub controller: Option<(String, String)>,
}

impl Manifest {
    pub(super) fn read(secret: &Node) -> Result<Self, Problem> {
        let field = |name| secret.get("metadata").and_then(|metadata| metadata.get(name));
        let text =
            |name| field(name).and_then(Node::as_text).filter(|text| !text.is_empty()).map(str::to_owned);
        let mut owners = field("ownerReferences").and_then(Node::items).unwrap_or_default().iter();
        let controller = owners.find(|owner| owner.text("controller") == Some("true"));
        Ok(Self {
            name: text("name").ok_or_else(|| Problem::at(secret.line, "the Secret has no metadata.name"))?,
            namespace: text("namespace"),
            type_: secret.text("type").filter(|name| *name != "Opaque").map(str::to_owned),
            immutable: secret.text("immutable") == Some("true"),
            labels: field("labels").map(Node::texts).unwrap_or_default(),
            annotations: field("annotations").map(Node::texts).unwrap_or_default(),
            controller: controller.and_then(|it| Some((it.text("kind")?.into(), it.text("name")?.into()))),
        })
    }

    /// What it is, if it is of a type that is never imported.
    pub fn why_skipped(&self) -> Option<&'static str> {
        NOT_IMPORTED.iter().find(|(name, _)| Some(*name) == self.type_.as_deref()).map(|(_, what)| *what)
    }

    /// A remark on what only an HSMSecret can carry.
    pub fn what_is_not_stored(&self) -> Option<String> {
        let fields = self.type_.iter().map(|name| format!("secretType: {name}"));
        let fields =
            Vec::from_iter(fields.chain(self.immutable.then(|| "immutable: true".into()))).join(" and ");
        (!fields.is_empty() && !self.is_ours()).then(|| {
            format!(
                "the HSMSecret for {} needs {fields}; `kubectl hsm import --manifests DIR` writes it",
                self.name
            )
        })
    }

    /// Whether the operator writes it, so that its labels come from a spec or from the token.
    pub fn is_ours(&self) -> bool {
        self.annotations.contains_key("hsm.j5t.io/owner")
            || self.labels.get("managed-by").is_some_and(|by| by == "hsm-secrets-operator")
    }
}

pub(super) fn data(secret: &Node) -> Result<Pairs, Problem> {
    let decode = |node: &Node| {
        let wrong =
            || Problem::at(node.line, "a value under data is not base64; put plain text under stringData");
        node.to_value()?.map(|text| from_base64(text.expose()).ok_or_else(wrong)).transpose()
    };
    let mut data = secret.get("data").map(|data| data.key_values_by(decode)).transpose()?.unwrap_or_default();
    data.extend(secret.get("stringData").map(Node::key_values).transpose()?.unwrap_or_default());
    Ok(data)
}
