//! The names of the live tree lead to the source. It runs under the operator of [`super::generators`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hsm_harness::{Fixture, repo_path};

use super::{pushes::push, services::secret_service};
use crate::support::*;

const TREE: &str = "actors/manager/src/tree";

pub async fn every_actor_has_its_folder(f: &Fixture) {
    let (tenant, name) = (f.tenant(), "named");
    let source = json!({"source": {"namespace": tenant, "name": "absent"}});
    let no_pool = json!({"deviceRef": "absent"});
    let fan_out =
        json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterHSMSecret", "metadata": {"name": name}});
    let mut applied = Vec::new();
    for object in [
        secret_service(tenant, name),
        with(resource("SecretReplica", tenant, name), "spec", source),
        with(resource("HSMSecret", tenant, name), "spec", no_pool.clone()),
        push(tenant, name, json!({"destination": no_pool, "push": {"secret": {"secretName": "absent"}}})),
        with(fan_out, "spec", json!({"namespaces": ["absent"], "hsmSecretSpec": {}})),
    ] {
        applied.push(f.apply(object).await);
    }

    let tree = repo_path(TREE);
    let expected = "fan_out generators pool/catalog/mirror pool/device/agent pool/push pool/secret replica service \
        unbound/push unbound/secret";
    let found = eventually("an actor of each kind runs", async || {
        let mut found = BTreeSet::new();
        collect(&f.admin.get("debug/actors").await.data(200)["root"], &tree, &mut found);
        if expected.split(' ').all(|path| found.contains(&tree.join(path))) { Ok(found) } else { Err(found) }
    })
    .await;
    for path in found {
        assert!(path.is_dir() || path.with_extension("rs").exists(), "{path:?} has no source");
    }
    for object in &applied {
        f.delete(object).await;
    }
}

/// A child called `fan-out/<name>` lives in `fan_out` below its parent's folder. All watches share one, whoever
/// starts them, and an agent's own tree is in its crate.
fn collect(actor: &Value, parent: &Path, found: &mut BTreeSet<PathBuf>) {
    for child in actor["children"].as_array().into_iter().flatten() {
        let name = child["name"].as_str().unwrap().split('/').next().unwrap().replace('-', "_");
        let folder = if name == "watch" { repo_path(TREE).join(&name) } else { parent.join(&name) };
        let below = if name == "agent" { repo_path("actors/agent/src") } else { folder.clone() };
        collect(child, &below, found);
        found.insert(folder);
    }
}
