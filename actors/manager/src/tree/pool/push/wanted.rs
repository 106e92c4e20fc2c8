//! Gathers what an HSMPushSecret asks for: its source's keys, and its generators.

use std::collections::BTreeMap;

use hsm_crds::names::annotations;
use hsm_crds::{GeneratedKey, HSMPushSecret, PushTemplate, reasons};
use hsm_proto::{Content, KeyName, SourceVersion, Value, naming::short_hash};
use kube::{ResourceExt, core::ObjectMeta};

use super::feedback::{self, Place};
use super::plan::{Generation, Wanted};
use super::{owner_name, source_key};
use crate::kube::{Key, revision};
use crate::shared::{Cluster, generator, heavy};
use crate::shared::{
    problem::{Failure, Problem},
    secret_writer::SecretContent,
};
use hsm_secrets::{ciphertext, render as template};

/// What can be pushed, and why the rest cannot. One bad part does not hold up the others.
pub struct Gathered {
    pub wanted: Wanted,
    /// The source was read, or there is none.
    pub has_source: bool,
    pub problem: Option<Problem>,
}

pub async fn gather(
    cluster: &Cluster,
    resource: &HSMPushSecret,
    place: Place<'_>,
    stored: &Content,
    blind: bool,
    forced: bool,
) -> Result<Gathered, Failure> {
    let mut source_version = None;
    let source = match source_key(resource) {
        None => Ok(Some(BTreeMap::new())),
        Some(key) => {
            let secret = if cluster.caches.secrets.get(&key).is_some() {
                cluster.read_secret(&key).await?
            } else {
                None
            };
            let missing = format!("Secret {} does not exist; what it pushed stays on the token", key.name);
            match secret {
                Some(secret) => {
                    source_version = Some(version_of(&secret.meta));
                    source_keys(cluster, resource, secret, place, (!blind).then_some(stored)).await
                }
                None => Err(Problem::new(reasons::SOURCE_NOT_FOUND, missing).into()),
            }
        }
    };
    let source = match source {
        Err(failure) if failure.transient => return Err(failure),
        other => other.map_err(|failure| failure.problem),
    };
    let mut problem = source.as_ref().err().cloned();
    let mut generated = BTreeMap::new();
    for entry in &resource.spec.push.generators {
        let mut noted = |found: Problem| problem = problem.take().or(Some(found));
        if let Ok(key) = parse_key(&entry.destination_secret_name).map_err(&mut noted) {
            generated.insert(key, generation(cluster, resource, entry).map_err(noted).unwrap_or_default());
        }
    }
    let has_source = source.is_ok();
    let wanted = Wanted {
        owner: owner_name(resource),
        source: source.ok().flatten(),
        source_version,
        generated,
        policy: resource.spec.update_policy.unwrap_or_default(),
        forced,
        blind,
        drops_generated: resource.spec.cleans_up(),
    };
    Ok(Gathered { wanted, has_source, problem })
}

fn version_of(secret: &ObjectMeta) -> SourceVersion {
    let uid = short_hash(secret.uid.as_deref().unwrap_or_default(), 8);
    SourceVersion {
        secret: u32::from_str_radix(&uid, 16).unwrap_or_default(),
        resource_version: revision(secret),
    }
}

pub fn may_be_slow(resource: &HSMPushSecret) -> bool {
    template_of(resource).is_some_and(|shape| template::needs_sandbox(&shape.data))
}

fn template_of(resource: &HSMPushSecret) -> Option<&PushTemplate> {
    resource.spec.push.secret.as_ref()?.template.as_ref()
}

fn parse_key(key: &str) -> Result<KeyName, Problem> {
    key.parse()
        .map_err(|error| Problem::new(reasons::INVALID_SECRET_DATA, format!("the key {key:?}: {error}")))
}

/// `None` for a source that only echoes the destination. Comparing with what is not `readable` would test guesses.
async fn source_keys(
    cluster: &Cluster,
    resource: &HSMPushSecret,
    secret: SecretContent,
    place: Place<'_>,
    readable: Option<&Content>,
) -> Result<Option<BTreeMap<KeyName, Value>>, Failure> {
    let data = match template_of(resource) {
        Some(shape) => {
            heavy::declare(template::most_bytes(&shape.data, &secret.data)).await;
            template::render_data(&shape.data, shape.include_all_secrets == Some(true), secret.data).await?
        }
        None => secret.data,
    };
    let keys = data
        .into_iter()
        .map(|(key, value)| Ok((parse_key(&key)?, value)))
        .collect::<Result<BTreeMap<_, _>, Problem>>()?;
    let is_allowed = resource.annotations().get(annotations::ALLOW_CIPHERTEXT).is_some_and(|it| it == "true");
    let is_new =
        |(key, value): &(&KeyName, &Value)| readable.and_then(|stored| stored.data.get(*key)) != Some(value);
    ciphertext::check(keys.iter().filter(|_| !is_allowed).filter(is_new)).map_err(|found| {
        let annotation = annotations::ALLOW_CIPHERTEXT;
        Problem::new(
            reasons::INVALID_SECRET_DATA,
            format!("{found}, or annotate this resource {annotation}=true"),
        )
    })?;
    if !feedback::closes_loop(cluster, &secret.meta, place) {
        Ok(Some(keys))
    } else if readable
        .is_some_and(|stored| keys.iter().all(|(key, value)| stored.data.get(key) == Some(value)))
    {
        Ok(None)
    } else {
        let (name, path) = (secret.meta.name.unwrap_or_default(), place.1);
        Err(Problem::new(
            reasons::FEEDBACK_LOOP,
            format!(
                "Secret {name} is itself filled from {path}, so its keys are not pushed back; push to another path"
            ),
        ).into())
    }
}

fn generation(
    cluster: &Cluster,
    resource: &HSMPushSecret,
    entry: &GeneratedKey,
) -> Result<Generation, Problem> {
    let reference = &entry.generator_ref;
    let unusable = |why: String| {
        Problem::new(reasons::GENERATOR_UNAVAILABLE, format!("ClusterGenerator {}: {why}", reference.name))
    };
    if !cluster.settings.watches_all() {
        return Err(unusable("an operator with --watch-namespaces does not watch ClusterGenerators".into()));
    }
    let found = cluster
        .caches
        .generators
        .get(&Key::new("", &reference.name))
        .ok_or_else(|| unusable("it does not exist; create it".into()))?;
    if reference.kind.is_some_and(|kind| kind != found.spec.kind) {
        return Err(unusable(format!(
            "its kind is {}; correct generatorRef.kind",
            serde_json::json!(found.spec.kind)
        )));
    }
    let (recipe, default_period) = generator::settings(&found).map_err(unusable)?;
    let period = generator::rotation_period(entry.rotate_every.as_deref())
        .map_err(|why| Problem::new(reasons::INVALID_SPEC, why))?;
    let requests = [resource.annotations(), found.annotations()]
        .map(|all| all.get(annotations::ROTATE).cloned().unwrap_or_default());
    Ok(Generation { recipe: Some(recipe), rotate_every: period.or(default_period), requests })
}
