//! Tells what a document is by its shape, and finds the secrets in it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use hsm_proto::{Content, KeyName, Metadata, SecretPath};

use super::{
    Import, Options, Problem, Values,
    document::{Node, Pairs, from_base64},
};

/// A secret under the name that its file gives it.
struct Found {
    line: usize,
    name: String,
    content: Content,
    nulls: BTreeSet<KeyName>,
}

struct Search<'a> {
    file: &'a Path,
    options: &'a Options,
    found: Vec<Found>,
    notes: Vec<String>,
}

pub fn recognise(documents: &[Node], file: &Path, options: &Options) -> Result<Import, Problem> {
    let mut search = Search { file, options, found: Vec::new(), notes: Vec::new() };
    documents.iter().try_for_each(|document| search.document(document))?;
    search.finish()
}

impl Search<'_> {
    fn document(&mut self, document: &Node) -> Result<(), Problem> {
        let refuse = |cause: &str| Err(Problem::at(document.line, cause));
        let is_manifest = |node: &Node| node.text("apiVersion").is_some() && node.text("kind").is_some();
        let entries = document.entries();
        if document.get("sops").is_some_and(|sops| sops.get("mac").is_some()) {
            refuse("the file is encrypted with SOPS; pipe it through `sops decrypt`")
        } else if is_manifest(document) {
            self.manifest(document, document.text("kind").unwrap_or_default())
        } else if let Some(items) = document.items().filter(|items| items.iter().all(is_manifest)) {
            items.iter().try_for_each(|item| self.document(item))
        } else if let Some(secrets) = document.get("secrets").and_then(Node::items) {
            self.bitwarden(secrets, document.get("projects").and_then(Node::items).unwrap_or_default())
        } else if let Some(secrets) =
            document.items().filter(|items| items.iter().all(|item| item.get("key").is_some()))
        {
            self.bitwarden(secrets, &[])
        } else if document.get("encrypted").is_some()
            && document.get("items").or(document.get("salt")).is_some()
        {
            refuse("this is an export of a Bitwarden vault; export from Bitwarden Secrets Manager instead")
        } else if !document.is_map() {
            refuse(
                "expected KEY=VALUE lines, a mapping of keys to values, or a mapping of paths to such mappings",
            )
        } else if self.options.path.is_some() || !entries.iter().any(|entry| entry.node.is_map()) {
            let name = if entries.is_empty() { String::new() } else { self.name_of_file()? };
            self.add(document.line, name, document.key_values()?, Metadata::default());
            Ok(())
        } else if let Some(stray) = entries.iter().find(|entry| !entry.node.is_map()) {
            let cause = "this key has a value while others have keys of their own; \
                         move it under a path, or give --path to store the file as one secret";
            Err(Problem::at(stray.line, cause))
        } else {
            for entry in entries {
                self.add(entry.line, entry.name.clone(), entry.node.key_values()?, Metadata::default());
            }
            Ok(())
        }
    }

    fn name_of_file(&self) -> Result<String, Problem> {
        let stem = self.file.file_stem().and_then(|stem| stem.to_str());
        let named = stem.filter(|stem| !stem.starts_with(['.', '-']) && stem.parse::<SecretPath>().is_ok());
        let named = named.filter(|_| !self.file.starts_with("/dev") && !self.file.starts_with("/proc"));
        let name = self.options.path.as_ref().map(SecretPath::as_str).or(named);
        name.map(str::to_owned)
            .ok_or_else(|| Problem::new("this holds one secret and no name for it; give --path"))
    }

    fn add(&mut self, line: usize, name: String, pairs: Pairs, metadata: Metadata) {
        if pairs.is_empty() {
            self.notes.push(format!("line {line}: skipped a secret without keys"));
        } else {
            let mut values = Values::default();
            values.add(pairs);
            self.notes.extend(values.notes.iter().map(|note| format!("line {line}: {note}")));
            let content = Content { metadata, ..Content::new(values.data) };
            self.found.push(Found { line, name, content, nulls: values.nulls });
        }
    }

    fn manifest(&mut self, manifest: &Node, kind: &str) -> Result<(), Problem> {
        if let (Some(item_kind), Some(items)) =
            (kind.strip_suffix("List"), manifest.get("items").and_then(Node::items))
        {
            return items
                .iter()
                .try_for_each(|item| self.manifest(item, item.text("kind").unwrap_or(item_kind)));
        }
        if kind != "Secret" {
            self.notes.push(format!("line {}: skipped a resource whose kind is not Secret", manifest.line));
            return Ok(());
        }
        let field = |name| manifest.get("metadata").and_then(|metadata| metadata.text(name));
        let name =
            field("name").ok_or_else(|| Problem::at(manifest.line, "the Secret has no metadata.name"))?;
        // This is the path that an HSMSecret of the same name reads by default.
        let name = match field("namespace").filter(|_| self.options.prefix.is_none()) {
            Some(namespace) => format!("ns/{namespace}/{name}"),
            None => name.to_owned(),
        };
        let decode = |node: &Node| {
            let wrong = || {
                Problem::at(node.line, "a value under data is not base64; put plain text under stringData")
            };
            node.to_value()?.map(|text| from_base64(text.expose()).ok_or_else(wrong)).transpose()
        };
        let mut data =
            manifest.get("data").map(|data| data.key_values_by(decode)).transpose()?.unwrap_or_default();
        data.extend(manifest.get("stringData").map(Node::key_values).transpose()?.unwrap_or_default());
        self.add(manifest.line, name, data, Metadata::default());
        Ok(())
    }

    fn bitwarden(&mut self, secrets: &[Node], projects: &[Node]) -> Result<(), Problem> {
        let mut uses = HashMap::<_, usize>::new();
        secrets.iter().for_each(|secret| *uses.entry(secret.text("key")).or_default() += 1);
        for secret in secrets {
            let text = |name| secret.text(name).unwrap_or_default().to_owned();
            // The Go operator's bulk file has the same outer shape.
            if let (Some(label), Some(data)) = (secret.text("label"), secret.get("data")) {
                let tags = secret.get("tags").map(Node::entries).unwrap_or_default().iter();
                let labels =
                    tags.filter_map(|tag| Some((tag.name.clone(), tag.node.as_text()?.to_owned()))).collect();
                let metadata = Metadata {
                    description: text("description"),
                    format: text("format"),
                    labels,
                    ..Metadata::default()
                };
                self.add(secret.line, label.to_owned(), data.key_values()?, metadata);
                continue;
            }
            let (Some(key), Some(value)) = (secret.text("key"), secret.get("value")) else {
                return Err(Problem::at(secret.line, "an entry of secrets needs a key and a value"));
            };
            // Projects may each have a secret of one name.
            let project = secret.get("projectIds").and_then(Node::items).and_then(|ids| {
                let id = ids.first()?.as_text().filter(|_| uses.get(&Some(key)) > Some(&1))?;
                projects.iter().find(|project| project.text("id") == Some(id))?.text("name")
            });
            let name = project.map_or_else(|| as_path(key), |project| as_path(&format!("{project}/{key}")));
            if name != key {
                self.notes.push(format!("line {}: stored as {name}", secret.line));
            }
            let metadata = Metadata {
                description: text("note"),
                format: "text".into(),
                data_type: "plaintext".into(),
                source: "bitwarden".into(),
                ..Metadata::default()
            };
            let key = "value".parse().map_err(Problem::new)?;
            self.add(secret.line, name, [(key, value.to_value()?)].into(), metadata);
        }
        Ok(())
    }

    fn finish(self) -> Result<Import, Problem> {
        let Self { options, found, notes, .. } = self;
        match found.len() {
            0 => {
                let skipped = notes.first().map(|note| format!(" ({note})")).unwrap_or_default();
                return Err(Problem::new(format!("there is no secret in it{skipped}")));
            }
            count @ 2.. if options.path.is_some() => {
                return Err(Problem::new(format!(
                    "it holds {count} secrets and --path names one; use --prefix"
                )));
            }
            _ => {}
        }
        let prefix = options.prefix.as_deref().map(|prefix| prefix.trim_end_matches('/'));
        if let Some(Err(error)) = prefix.map(str::parse::<SecretPath>) {
            return Err(Problem::new(format!("the prefix is not valid: {error}")));
        }
        let mut first_lines = HashMap::new();
        let mut import = Import { secrets: Vec::new(), nulls: BTreeMap::new(), notes };
        for Found { line, name, content, nulls } in found {
            let name = options.path.as_ref().map_or(name, SecretPath::to_string);
            let path = prefix.map_or_else(|| name.clone(), |prefix| format!("{prefix}/{name}"));
            let path: SecretPath = path.parse().map_err(|error| Problem::at(line, error))?;
            content.check().map_err(|error| Problem::at(line, error))?;
            if let Some(first) = first_lines.insert(path.clone(), line) {
                return Err(Problem::at(
                    line,
                    format!("the secret on line {first} is {path} too; rename one"),
                ));
            }
            import.nulls.insert(path.clone(), nulls);
            import.secrets.push((path, content));
        }
        Ok(import)
    }
}

/// Bitwarden's names are free text.
fn as_path(name: &str) -> String {
    let segment = |segment: &str| {
        let words = segment.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
    };
    name.split('/').map(segment).filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join("/")
}
