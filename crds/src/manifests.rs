//! The CustomResourceDefinitions, as objects and as YAML.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use crate::{
    ClusterGenerator, ClusterHSMSecret, HSMDevice, HSMPool, HSMPushSecret, HSMSecret, SecretReplica,
    SecretService,
};

#[derive(Debug, thiserror::Error)]
#[error("cannot write the CRD {name} as YAML: {cause}")]
pub struct ManifestError {
    name: String,
    cause: String,
}

/// Every CRD that the operator serves.
pub fn all_crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        HSMDevice::crd(),
        with_optional_spec(HSMPool::crd()),
        with_optional_spec(HSMSecret::crd()),
        HSMPushSecret::crd(),
        ClusterGenerator::crd(),
        ClusterHSMSecret::crd(),
        SecretReplica::crd(),
        SecretService::crd(),
    ];
    let versions = crds.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    for schema in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        drop_null_choices(schema);
        // `helm --wait` and Flux take a resource without a status for ready, also while no operator runs.
        set_default(schema, "status", json!({"observedGeneration": -1}));
    }
    crds
}

fn set_default(schema: &mut JSONSchemaProps, field: &str, default: Value) {
    if let Some(field) = schema.properties.as_mut().and_then(|properties| properties.get_mut(field)) {
        field.default = Some(JSON(default));
    }
}

/// An optional enum lists `null` as a choice, which kubectl refuses.
fn drop_null_choices(schema: &mut JSONSchemaProps) {
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(drop_null_choices);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_null_choices(item);
    }
}

/// Lets a manifest leave out a spec whose fields are all optional.
fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut());
    for schema in schemas {
        schema.required = None;
        set_default(schema, "spec", json!({}));
    }
    crd
}

/// Every CRD as one YAML stream, ready for `kubectl apply`.
pub fn all_crds_yaml() -> Result<String, ManifestError> {
    all_crds().iter().map(crd_yaml).collect()
}

/// One YAML document, with its leading `---`.
pub fn crd_yaml(crd: &CustomResourceDefinition) -> Result<String, ManifestError> {
    let failed = |cause: String| ManifestError { name: crd.name_any(), cause };
    let mut value = serde_json::to_value(crd).map_err(|error| failed(error.to_string()))?;
    unwrap_descriptions(&mut value);
    let yaml = serde_saphyr::to_string(&value).map_err(|error| failed(error.to_string()))?;
    Ok(format!("---\n{yaml}"))
}

/// The name of the CRD's file in the chart's `crds/`.
pub fn crd_file_name(crd: &CustomResourceDefinition) -> String {
    format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural)
}

/// `kubectl explain` wraps text itself, so the line breaks of doc comments would leave it ragged.
fn unwrap_descriptions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text) if name == "description" => {
                        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
                    }
                    other => unwrap_descriptions(other),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        _ => {}
    }
}
