//! Finds the secrets within what secret stores print, ours too. Their wrapping is never stored.

use hsm_proto::{Metadata, Value};

use super::{
    Problem,
    document::{Node, Pairs, from_base64},
    json, nested,
};

/// The key of a secret that its store keeps as one value.
const SINGLE_KEY: &str = "value";

pub struct Exported {
    pub line: usize,
    /// `None` where the export does not say.
    pub name: Option<String>,
    pub pairs: Pairs,
    pub metadata: Metadata,
}

type Reader = fn(&Node) -> Result<Vec<Exported>, Problem>;

/// Each product, the fields by which its export is known, and its reader.
const EXPORTS: [(&str, &[&str], Reader); 12] = [
    ("Vault", &["request_id", "lease_id", "data"], vault),
    ("Vault", &["data", "metadata.created_time", "metadata.destroyed"], vault_version),
    ("hsm-secrets-operator", &["path", "data", "checksum", "deviceCount"], plugin),
    ("hsm-secrets-operator", &["success", "message", "data.path", "data.checksum"], rest),
    ("AWS Secrets Manager", &["ARN", "Name"], aws_secret),
    ("AWS Secrets Manager", &["SecretValues"], |all| each(all, "SecretValues", aws_secret)),
    ("AWS Parameter Store", &["Parameter.Name", "Parameter.Type"], |one| {
        aws_parameter(field(one, "Parameter")?)
    }),
    ("AWS Parameter Store", &["Parameters.0.Name", "Parameters.0.Type"], |all| {
        each(all, "Parameters", aws_parameter)
    }),
    ("Google Secret Manager", &["name", "payload.data"], google),
    ("Azure Key Vault", &["id", "attributes.enabled", "attributes.recoveryLevel"], azure),
    ("1Password", &["title", "vault.id", "category"], one_password),
    ("Bitwarden", &["object", "revisionDate", "login"], |item| {
        Err(Problem::at(
            item.line,
            "this is an item of a Bitwarden vault; pipe it through `jq '.login | {username, password}'`",
        ))
    }),
];

/// The product, and the secrets. `None` if the document is no export.
pub fn read(document: &Node) -> Option<(&'static str, Result<Vec<Exported>, Problem>)> {
    let has_all = |node: &Node, fields: &[&str]| fields.iter().all(|name| field(node, name).is_ok());
    if let Some((product, _, reader)) = EXPORTS.iter().find(|(_, fields, _)| has_all(document, fields)) {
        return Some((product, reader(document)));
    }
    // These wrap each value, and not the whole.
    let wrappings = [("Terraform", &["value", "sensitive", "type"][..]), ("Doppler", &["computed", "note"])];
    let (product, fields) = wrappings.into_iter().find(|(_, fields)| {
        !document.entries().is_empty() && document.entries().iter().all(|entry| has_all(&entry.node, fields))
    })?;
    let pairs = document.key_values_by(|node| field(node, fields[0])?.to_value());
    Some((product, pairs.map(|pairs| one(document, None, pairs))))
}

/// Refuses the table that `vault kv get` prints by default, which cannot hold every value.
pub fn refuse_table(text: &str) -> Result<(), Problem> {
    let is_row = |line: &str, cells: [&str; 2]| line.split_whitespace().eq(cells);
    let mut rows = text.lines().zip(text.lines().skip(1)).take(20);
    match rows.any(|(head, rule)| is_row(head, ["Key", "Value"]) && is_row(rule, ["---", "-----"])) {
        true => Err(Problem::new("this is a table that Vault printed; export it with -format=json")),
        false => Ok(()),
    }
}

/// `dotted` is a path of field names and list indices.
fn field<'a>(node: &'a Node, dotted: &str) -> Result<&'a Node, Problem> {
    let step = |node: &'a Node, name: &str| {
        node.get(name).or_else(|| node.items()?.get(name.parse::<usize>().ok()?))
    };
    let missing = || {
        Problem::at(node.line, format!("it has no {dotted}, so it holds no value; export the value itself"))
    };
    dotted.split('.').try_fold(node, step).ok_or_else(missing)
}

fn one(node: &Node, name: Option<&str>, pairs: Pairs) -> Vec<Exported> {
    vec![Exported { line: node.line, name: name.map(str::to_owned), pairs, metadata: Metadata::default() }]
}

fn each(list: &Node, name: &str, reader: Reader) -> Result<Vec<Exported>, Problem> {
    let failures =
        ["Errors", "InvalidParameters"].into_iter().filter_map(|name| list.get(name)?.items()?.first());
    if let Some(failure) = failures.min_by_key(|failure| failure.line) {
        return Err(Problem::at(
            failure.line,
            "the store could not give every secret; settle that and export again",
        ));
    }
    let found = field(list, name)?.items().unwrap_or_default().iter().map(reader);
    Ok(found.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

fn single(value: Option<Value>) -> Result<Pairs, Problem> {
    Ok([(SINGLE_KEY.parse().map_err(Problem::new)?, value)].into())
}

fn decoded(node: &Node) -> Result<Option<Value>, Problem> {
    // Google prints the alphabet for URLs.
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let text = node.to_value()?.unwrap_or_default();
    let text = Value::new(Vec::from_iter(text.expose().iter().map(standard)));
    from_base64(text.expose()).map(Some).ok_or_else(|| Problem::at(node.line, "a value is not base64"))
}

fn vault(reply: &Node) -> Result<Vec<Exported>, Problem> {
    let (data, refuse) = (field(reply, "data")?, |cause| Err(Problem::at(reply.line, cause)));
    if reply.get("wrap_info").is_some_and(Node::is_map) {
        refuse("this is a wrapped reply of Vault; pipe `vault unwrap -format=json` into this command")
    } else if field(data, "metadata.created_time").is_ok() && data.get("data").is_some() {
        vault_version(data)
    } else if (data.get("current_version").is_some() && data.get("versions").is_some_and(Node::is_map))
        || (data.entries().len() == 1 && data.get("keys").and_then(Node::items).is_some())
        || !data.is_map()
    {
        refuse("this reply of Vault holds no values; export each secret with `vault kv get -format=json`")
    } else {
        Ok(one(data, None, nested::pairs(data)?))
    }
}

/// One version in the second key-value engine.
fn vault_version(version: &Node) -> Result<Vec<Exported>, Problem> {
    match field(version, "data")? {
        data if data.is_map() => Ok(one(data, None, nested::pairs(data)?)),
        data => Err(Problem::at(data.line, "this version is deleted in Vault; export another with -version")),
    }
}

/// `kubectl hsm get -o json`. The API's reply has the same fields, with `data` in base64.
fn plugin(secret: &Node) -> Result<Vec<Exported>, Problem> {
    let unsure = "the values of this hsm-secrets-operator reply may be text or base64; give the API's whole reply, \
                  or what this release's `kubectl hsm get -o json` prints";
    let binary = secret.get("dataBase64").ok_or_else(|| Problem::at(secret.line, unsure))?;
    let mut pairs = field(secret, "data")?.key_values()?;
    pairs.extend(binary.key_values_by(decoded)?);
    Ok(described(secret, pairs))
}

fn rest(reply: &Node) -> Result<Vec<Exported>, Problem> {
    Ok(described(field(reply, "data")?, field(reply, "data.data")?.key_values_by(decoded)?))
}

fn described(secret: &Node, pairs: Pairs) -> Vec<Exported> {
    let text = |name| secret.get("metadata").and_then(|all| all.text(name)).unwrap_or_default().to_owned();
    let metadata = Metadata {
        description: text("description"),
        labels: field(secret, "metadata.labels").map(Node::texts).unwrap_or_default(),
        format: text("format"),
        data_type: text("dataType"),
        created_at: text("createdAt"),
        source: text("source"),
    };
    vec![Exported { line: secret.line, name: secret.text("path").map(str::to_owned), pairs, metadata }]
}

fn aws_secret(secret: &Node) -> Result<Vec<Exported>, Problem> {
    let pairs = match secret.get("SecretBinary") {
        Some(binary) => single(decoded(binary)?)?,
        None => {
            let string = field(secret, "SecretString")?;
            // The console saves keys and values as a JSON object.
            let keys =
                json::parse(string.as_text().unwrap_or_default()).ok().and_then(
                    |documents| match &*documents {
                        [object] if !object.entries().is_empty() => object.key_values().ok(),
                        _ => None,
                    },
                );
            keys.map_or_else(|| single(string.to_value()?), Ok)?
        }
    };
    Ok(one(secret, secret.text("Name"), pairs))
}

fn aws_parameter(parameter: &Node) -> Result<Vec<Exported>, Problem> {
    let value = field(parameter, "Value")?;
    // What every ciphertext of KMS starts with, in base64.
    let is_sealed =
        value.as_text().is_some_and(|text| text.starts_with("AQICAH") || text.starts_with("AQECAH"));
    if parameter.text("Type") == Some("SecureString") && is_sealed {
        return Err(Problem::at(
            value.line,
            "the value is encrypted with AWS KMS; export it with --with-decryption",
        ));
    }
    Ok(one(parameter, parameter.text("Name"), single(value.to_value()?)?))
}

/// The segment after `secrets` in an address.
fn name_in<'a>(node: &'a Node, address: &str) -> Option<&'a str> {
    node.text(address)?.split_once("/secrets/")?.1.split('/').next()
}

fn google(version: &Node) -> Result<Vec<Exported>, Problem> {
    Ok(one(version, name_in(version, "name"), single(decoded(field(version, "payload.data")?)?)?))
}

fn azure(secret: &Node) -> Result<Vec<Exported>, Problem> {
    Ok(one(secret, name_in(secret, "id"), single(field(secret, "value")?.to_value()?)?))
}

fn one_password(item: &Node) -> Result<Vec<Exported>, Problem> {
    let mut pairs = Pairs::new();
    for entry in field(item, "fields")?.items().unwrap_or_default() {
        let Some(value) = entry.get("value") else { continue };
        let name = entry.text("label").or(entry.text("id")).unwrap_or_default();
        nested::insert(&mut pairs, name, value.to_value()?, entry.line)?;
    }
    Ok(one(item, item.text("title"), pairs))
}
