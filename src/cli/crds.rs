//! `hsm-operator crds`.

use std::io::Write;

use hsm_manager::kube::request;
use hsm_supervisor::Outcome;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{election, operator, process};

/// Helm 4 applies a chart's `crds/` at every install, and fails on fields that another manager set.
const FIELD_MANAGER: &str = "helm";

#[derive(clap::Args)]
pub struct Args {
    /// Create or update them in the current cluster instead, whoever made the ones that are there
    #[arg(long)]
    apply: bool,
}

pub fn run(args: Args) -> Outcome {
    if !args.apply {
        return Ok(std::io::stdout().write_all(hsm_crds::all_crds_yaml()?.as_bytes())?);
    }
    process::serve(|shutdown| async {
        tokio::select! {
            outcome = apply() => outcome,
            () = shutdown => Err("interrupted; run it again".into()),
        }
    })
}

async fn apply() -> Outcome {
    let api = Api::<CustomResourceDefinition>::all(election::retrying(operator::connect().await?.client()?));
    // Through the YAML, so that this and the chart install the very same text.
    for crd in serde_saphyr::from_multiple::<CustomResourceDefinition>(&hsm_crds::all_crds_yaml()?)? {
        let name = crd.name_any();
        let parameters = PatchParams::apply(FIELD_MANAGER).force();
        let applied = request(api.patch(&name, &parameters, &Patch::Apply(&crd))).await;
        let applied = applied.map_err(|error| format!("cannot apply the CRD {name}: {error}"))?;
        let ours = without_other_owners(applied.managed_fields());
        if ours != applied.managed_fields() {
            let patch = Patch::Merge(json!({"metadata": {"managedFields": ours}}));
            let taken = request(api.patch(&name, &PatchParams::default(), &patch)).await;
            taken.map_err(|error| format!("cannot take over the CRD {name}: {error}"))?;
        }
        writeln!(std::io::stdout(), "{name} applied")?;
    }
    Ok(())
}

/// An apply that changes nothing leaves the spec shared with whoever created it, and Helm 4 would later fail to change
/// it. Helm 3 is such an owner although it has our name, since it does not apply.
fn without_other_owners(owners: &[ManagedFieldsEntry]) -> Vec<ManagedFieldsEntry> {
    let mut owners = owners.to_vec();
    for owner in &mut owners {
        let is_us =
            owner.manager.as_deref() == Some(FIELD_MANAGER) && owner.operation.as_deref() == Some("Apply");
        if !is_us && let Some(fields) = owner.fields_v1.as_mut().and_then(|fields| fields.0.as_object_mut()) {
            fields.remove("f:spec");
        }
    }
    owners
}
