//! `hsm-operator crds`.

use std::io::Write;

use hsm_manager::kube::request;
use hsm_supervisor::Outcome;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};

use super::{operator, process};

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
    let api = Api::<CustomResourceDefinition>::all(Client::try_from(operator::cluster_config().await?)?);
    // Through the YAML, so that this and the chart install the very same text.
    for crd in serde_saphyr::from_multiple::<CustomResourceDefinition>(&hsm_crds::all_crds_yaml()?)? {
        let name = crd.name_any();
        let parameters = PatchParams::apply(FIELD_MANAGER).force();
        let applied = request(api.patch(&name, &parameters, &Patch::Apply(&crd))).await;
        applied.map_err(|error| format!("cannot apply the CRD {name}: {error}"))?;
        writeln!(std::io::stdout(), "{name} applied")?;
    }
    Ok(())
}
