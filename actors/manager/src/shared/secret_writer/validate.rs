//! What the API server would refuse, found first: its own errors can quote a value.

use hsm_proto::{KeyName, MAX_SECRET_BYTES, Value};
use hsm_secrets::certificate::check_pair;

use super::{Data, Desired, Refusal, marks};

const FORBIDDEN_TYPES: [&str; 2] = ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"];

/// Refuses the types that turn a Secret into a credential for the cluster.
pub fn check_type(type_: &str) -> Result<(), Refusal> {
    if FORBIDDEN_TYPES.contains(&type_) { Err(Refusal::ForbiddenType(type_.to_owned())) } else { Ok(()) }
}

/// Whether a Secret can have this name. It also goes into a request's path.
pub fn is_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_edge) && part.ends_with(is_edge) && part.chars().all(|c| is_edge(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

pub fn is_label_value(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    let is_word = text.starts_with(is_edge) && text.ends_with(is_edge);
    text.is_empty() || (is_word && text.len() <= 63 && text.chars().all(|c| is_edge(c) || "._-".contains(c)))
}

/// The checks that hold whether the data is the whole Secret or a part of it.
pub(super) fn check_part(desired: &Desired) -> Result<(), Refusal> {
    let is_key = |key: &&String| key.parse::<KeyName>().is_ok() || *key == "_metadata";
    if let Some(key) = desired.data.keys().find(|key| !is_key(key)) {
        return Err(Refusal::InvalidData(format!(
            "{key:?} cannot be a key: use letters, digits, '.', '_' and '-'"
        )));
    }
    let size: usize = desired.data.values().map(Value::len).sum();
    if size > MAX_SECRET_BYTES {
        let problem =
            format!("the values take more than the {MAX_SECRET_BYTES} bytes that a Secret holds; split it");
        return Err(Refusal::InvalidData(problem));
    }
    let reserved =
        (desired.labels.keys().find(|key| marks::adds_labels(desired) && marks::is_reserved_label(key)))
            .or(desired.annotations.keys().find(|key| marks::is_reserved_annotation(key)));
    if let Some(key) = reserved {
        return Err(Refusal::InvalidMetadata(format!(
            "{key} is set by the operator; remove it from the template"
        )));
    }
    match desired.labels.iter().find(|(_, value)| !is_label_value(value)) {
        Some((key, _)) => Err(Refusal::InvalidMetadata(format!(
            "the label {key} needs at most 63 letters, digits, '.', '_' or '-', with a letter or digit at each end"
        ))),
        None => Ok(()),
    }
}

pub(super) fn check_whole(type_: &str, data: &Data) -> Result<(), Refusal> {
    check_type(type_)?;
    let has = |key| data.contains_key(key);
    let is_json_object = |key| {
        let parse = |value: &Value| serde_json::from_slice::<serde::de::IgnoredAny>(value.expose()).is_ok();
        data.get(key).is_some_and(|value| value.expose().trim_ascii_start().starts_with(b"{") && parse(value))
    };
    let (satisfied, needs) = match type_ {
        "kubernetes.io/tls" => (has("tls.crt") && has("tls.key"), "the keys tls.crt and tls.key"),
        "kubernetes.io/basic-auth" => (has("username") || has("password"), "the key username or password"),
        "kubernetes.io/ssh-auth" => (
            data.get("ssh-privatekey").is_some_and(|key| !key.is_empty()),
            "a value under the key ssh-privatekey",
        ),
        "kubernetes.io/dockerconfigjson" => {
            (is_json_object(".dockerconfigjson"), "a JSON object under the key .dockerconfigjson")
        }
        "kubernetes.io/dockercfg" => (is_json_object(".dockercfg"), "a JSON object under the key .dockercfg"),
        _ => return Ok(()),
    };
    if satisfied {
        let pair = data.get("tls.crt").zip(data.get("tls.key")).filter(|_| type_ == "kubernetes.io/tls");
        let checked =
            pair.map_or(Ok(()), |(certificate, key)| check_pair(certificate.expose(), key.expose()));
        return checked.map_err(|fault| Refusal::InvalidData(fault.to_string()));
    }
    let keys = data.keys().map(String::as_str).take(20).collect::<Vec<_>>().join(", ");
    Err(Refusal::InvalidData(format!(
        "the type {type_} needs {needs}, and the keys are: {keys}; fix the data or the type"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_needs_its_keys_and_no_error_quotes_a_value() {
        for (type_, entries, valid) in [
            ("Opaque", &[][..], true),
            ("example.com/custom", &[("a", "canary")], true),
            ("kubernetes.io/tls", &[("tls.crt", ""), ("tls.key", "")], true),
            ("kubernetes.io/tls", &[("tls.crt", "canary")], false),
            ("kubernetes.io/basic-auth", &[("password", "")], true),
            ("kubernetes.io/basic-auth", &[("user", "canary")], false),
            ("kubernetes.io/ssh-auth", &[("ssh-privatekey", "k")], true),
            ("kubernetes.io/ssh-auth", &[("ssh-privatekey", "")], false),
            ("kubernetes.io/dockerconfigjson", &[(".dockerconfigjson", " {\"auths\": {}}\n")], true),
            ("kubernetes.io/dockerconfigjson", &[(".dockerconfigjson", "{canary")], false),
            ("kubernetes.io/dockercfg", &[(".dockercfg", "\"canary\"")], false),
            ("kubernetes.io/service-account-token", &[("token", "canary")], false),
            ("bootstrap.kubernetes.io/token", &[("token-id", "canary")], false),
        ] {
            let data = entries.iter().map(|(key, value)| (key.to_string(), Value::new(*value))).collect();
            let result = check_whole(type_, &data);
            assert_eq!(result.is_ok(), valid, "{type_} with {entries:?}");
            assert!(!format!("{result:?}").contains("canary"));
        }
    }
}
