//! Tells what a document is by its shape, and finds the secrets in it.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use hsm_proto::{Content, Metadata, SecretPath};

use super::{
    Import, Manifest, Options, Problem, Values,
    document::{Node, Pairs},
    exports::{self, Exported},
    manifest, nested, refuse_ciphertext,
};

/// A secret under the name that its file gives it.
struct Found {
    line: usize,
    name: String,
    pairs: Pairs,
    metadata: Metadata,
    manifest: Option<Manifest>,
}

struct Search<'a> {
    file: &'a Path,
    options: &'a Options,
    found: Vec<Found>,
    notes: Vec<String>,
}

pub fn recognise(
    documents: &[Node],
    file: &Path,
    options: &Options,
    notes: Vec<String>,
) -> Result<Import, Problem> {
    let mut search = Search { file, options, found: Vec::new(), notes };
    documents.iter().try_for_each(|document| search.document(document))?;
    search.finish()
}

/// For a command that names the path itself, and takes only keys and values from a file.
pub fn one_secret(documents: &[Node], notes: &mut Vec<String>) -> Result<Pairs, Problem> {
    let options = Options { path: "unnamed".parse().ok(), ..Options::default() };
    let mut search = Search { file: Path::new(""), options: &options, found: Vec::new(), notes: Vec::new() };
    for document in documents {
        if document.is_map() && is_manifest(document) && !is_secret_manifest(document) {
            // Such as a kubeconfig in JSON.
            search.add(document.line, String::new(), document.key_values()?, Metadata::default());
        } else if document.is_map() || document.items().is_some() {
            search.document(document)?;
        }
    }
    notes.append(&mut search.notes);
    match (search.found.pop(), search.found.len()) {
        (Some(only), 0) => Ok(only.pairs),
        (Some(_), _) => {
            Err(Problem::new("it holds several secrets; use `import`, or store it whole with KEY=FILE"))
        }
        (None, _) => {
            Err(Problem::new("expected one set of keys and values; to store the file whole, give KEY=FILE"))
        }
    }
}

fn is_manifest(node: &Node) -> bool {
    node.text("apiVersion").is_some() && node.text("kind").is_some()
}

pub fn is_secret_manifest(node: &Node) -> bool {
    is_manifest(node) && matches!(node.text("kind"), Some("Secret" | "SealedSecret" | "SecretList" | "List"))
}

impl Search<'_> {
    fn document(&mut self, document: &Node) -> Result<(), Problem> {
        let refuse = |cause: &str| Err(Problem::at(document.line, cause));
        let has_keys = |node: &Node| node.is_map() && nested::binary(node).is_none();
        let entries = document.entries();
        if document.get("sops").is_some_and(|sops| sops.get("mac").is_some())
            && !self.options.allow_ciphertext
        {
            refuse("the file is encrypted with SOPS; pipe it through `sops decrypt`")
        } else if is_manifest(document) {
            self.manifest(document, document.text("kind").unwrap_or_default())
        } else if let Some((product, secrets)) = exports::read(document) {
            self.export(product, secrets?)
        } else if let Some(items) = document
            .items()
            .filter(|items| items.iter().all(|item| is_manifest(item) || exports::read(item).is_some()))
        {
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
        } else if self.options.path.is_some() || !entries.iter().any(|entry| has_keys(&entry.node)) {
            let name = if entries.is_empty() { String::new() } else { self.name_of_file()? };
            self.keys(document.line, name, document)
        } else if let Some(stray) = entries.iter().find(|entry| !has_keys(&entry.node)) {
            let cause = "this key has a value while others have keys of their own; \
                         move it under a path, or give --path to store the file as one secret";
            Err(Problem::at(stray.line, cause))
        } else {
            entries.iter().try_for_each(|entry| self.keys(entry.line, entry.name.clone(), &entry.node))
        }
    }

    fn keys(&mut self, line: usize, name: String, map: &Node) -> Result<(), Problem> {
        if nested::is_nested(map) {
            self.notes.push(format!("line {line}: nested keys are joined with dots, as in db.password"));
        }
        self.add(line, name, nested::pairs(map)?, Metadata::default());
        Ok(())
    }

    fn export(&mut self, product: &str, secrets: Vec<Exported>) -> Result<(), Problem> {
        let note = format!("read as an export of {product}");
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
        for Exported { line, name, pairs, metadata } in secrets {
            let name = name.map_or_else(|| self.name_of_file(), |name| Ok(as_path(&name)))?;
            // Our own exports name their namespace, which a prefix replaces.
            let bare = name.strip_prefix("ns/").and_then(|rest| rest.split_once('/')).map(|(_, bare)| bare);
            let moves = self.options.prefix.as_ref().is_some_and(|prefix| prefix.starts_with("ns/"));
            self.add(line, bare.filter(|_| moves).unwrap_or(&name).to_owned(), pairs, metadata);
        }
        Ok(())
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
            self.found.push(Found { line, name, pairs, metadata, manifest: None });
        }
    }

    fn manifest(&mut self, resource: &Node, kind: &str) -> Result<(), Problem> {
        if let (Some(item_kind), Some(items)) =
            (kind.strip_suffix("List"), resource.get("items").and_then(Node::items))
        {
            return items
                .iter()
                .try_for_each(|item| self.manifest(item, item.text("kind").unwrap_or(item_kind)));
        }
        let line = resource.line;
        if kind == "SealedSecret" {
            let cause = "a SealedSecret holds only ciphertext; import the Secret that it makes, with --from-namespace";
            return Err(Problem::at(line, cause));
        }
        if kind != "Secret" {
            self.notes.push(format!("line {line}: skipped a resource whose kind is not Secret"));
            return Ok(());
        }
        let (manifest, pairs) = (Manifest::read(resource)?, manifest::data(resource)?);
        if let Some(what) = manifest.why_skipped().or(pairs.is_empty().then_some("without keys")) {
            self.notes.push(format!("skipped {}: it is {what}", manifest.name));
            return Ok(());
        }
        // This is the path that an HSMSecret of the same name reads by default.
        let name = match manifest.namespace.as_ref().filter(|_| self.options.prefix.is_none()) {
            Some(namespace) => format!("ns/{namespace}/{}", manifest.name),
            None => manifest.name.clone(),
        };
        let labels = if manifest.is_ours() { BTreeMap::new() } else { manifest.labels.clone() };
        let labels = labels.into_iter().filter(|(name, _)| !name.starts_with("hsm.j5t.io/")).collect();
        let metadata = Metadata { labels, ..Metadata::default() };
        self.found.push(Found { line, name, pairs, metadata, manifest: Some(manifest) });
        Ok(())
    }

    fn bitwarden(&mut self, secrets: &[Node], projects: &[Node]) -> Result<(), Problem> {
        let mut uses = HashMap::<_, usize>::new();
        secrets.iter().for_each(|secret| *uses.entry(secret.text("key")).or_default() += 1);
        for secret in secrets {
            let text = |name| secret.text(name).unwrap_or_default().to_owned();
            // The Go operator's bulk file has the same outer shape.
            if let (Some(label), Some(data)) = (secret.text("label"), secret.get("data")) {
                let labels = secret.get("tags").map(Node::texts).unwrap_or_default();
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
        let mut import = Import { notes, ..Import::default() };
        for Found { line, name, pairs, metadata, manifest } in found {
            refuse_ciphertext(&pairs, options.allow_ciphertext)
                .map_err(|found| Problem::at(line, found.cause))?;
            let mut values = Values::default();
            values.add(pairs);
            import.notes.extend(values.notes.iter().map(|note| format!("line {line}: {note}")));
            let content = Content { metadata, ..Content::new(values.data) };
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
            import.nulls.insert(path.clone(), values.nulls);
            import.manifests.extend(manifest.map(|manifest| (path.clone(), manifest)));
            import.secrets.push((path, content));
        }
        Ok(import)
    }
}

/// Other stores' names are free text.
fn as_path(name: &str) -> String {
    let segment = |segment: &str| {
        let words = segment.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
    };
    name.split('/').map(segment).filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join("/")
}
