//! docs/reference.md is generated from the types.

#![allow(clippy::unwrap_used)]

use std::{fmt::Write, path::Path};

use serde_json::Value;

/// Kubernetes documents these itself.
const NOT_EXPANDED: [&str; 4] = ["conditions", "tolerations", "namespaceSelector", "secretRef"];

fn type_of(schema: &Value) -> String {
    match (schema["type"].as_str(), schema["enum"].as_array()) {
        (_, Some(choices)) => choices
            .iter()
            .map(|choice| format!("`{}`", choice.as_str().unwrap()))
            .collect::<Vec<_>>()
            .join(", "),
        (Some("array"), _) => format!("list of {}", type_of(&schema["items"])),
        (Some("object"), _) if schema["additionalProperties"].is_object() => "map".into(),
        (Some(plain), _) => plain.into(),
        (None, _) => "object or list".into(),
    }
}

fn bounds(schema: &Value) -> String {
    [
        ("minimum", "at least", ""),
        ("maximum", "at most", ""),
        ("maxLength", "at most", " characters"),
        ("maxItems", "at most", ""),
    ]
    .iter()
    .filter_map(|(name, words, unit)| Some(format!("; {words} {}{unit}", schema[name].as_f64()?)))
    .collect()
}

fn rows(path: &str, schema: &Value, page: &mut String) {
    if schema["type"] == "array" {
        return rows(&format!("{path}[]"), &schema["items"], page);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let words: Vec<_> = field["description"].as_str().unwrap().split_whitespace().collect();
        let text = words.join(" ").replace('<', "&lt;").replace('|', "\\|").replace('*', "\\*");
        let required = path.starts_with("spec")
            && schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let remark = field
            .get("default")
            .map(|default| format!("; default `{default}`"))
            .or(required.then(|| "; required".into()));
        writeln!(
            page,
            "| `{path}` | {}{} | {text} |",
            type_of(field) + &bounds(field),
            remark.unwrap_or_default()
        )
        .unwrap();
        if !NOT_EXPANDED.contains(&name.as_str()) {
            rows(&path, field, page);
        }
    }
}

fn reference() -> String {
    let mut page = "# Field reference\n\nGenerated from the types in `crds/` by `UPDATE_CRDS=1 cargo test -p hsm-crds`. `kubectl explain` shows the same.\n".to_owned();
    for crd in hsm_crds::all_crds() {
        let (spec, version) = (&crd.spec, serde_json::to_value(&crd.spec.versions[0]).unwrap());
        let schema = &version["schema"]["openAPIV3Schema"];
        let (kind, api_version) = (&spec.names.kind, format!("{}/{}", spec.group, spec.versions[0].name));
        let about = schema["description"].as_str().unwrap().replace('<', "&lt;");
        writeln!(
            page,
            "\n## {kind}\n\n`{api_version}`, scope {}. {about}\n\n| Field | Type | Meaning |\n|---|---|---|",
            spec.scope
        )
        .unwrap();
        ["spec", "status"].into_iter().for_each(|part| rows(part, &schema["properties"][part], &mut page));
    }
    page
}

/// With `UPDATE_CRDS=1` it rewrites the page first.
#[test]
fn the_field_reference_matches_the_types() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference.md");
    if std::env::var_os("UPDATE_CRDS").is_some() {
        std::fs::write(&file, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == reference(),
        "docs/reference.md is stale: run UPDATE_CRDS=1 cargo test -p hsm-crds"
    );
}
