//! Which versions an HSMSecret should hold, from the catalog alone. Pure.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use hsm_crds::names::annotations;
use hsm_crds::{DeletionPolicy, HSMDevice, HSMSecret, HSMSecretStatus, conditions, reasons};
use hsm_proto::{SecretPath, StoreId, Version};
use kube::ResourceExt;

use crate::shared::access::{self, Subject, Verb};
use crate::shared::problem::Reason;
use crate::shared::secret_writer::{self, Origin, Refusal};
use crate::shared::{driver::force_sync, problem::Problem};
use hsm_store::{PathState, Unknown};

pub struct World<'a> {
    pub device: &'a HSMDevice,
    pub subject: Subject<'a>,
    pub store: StoreId,
    pub lookup: &'a dyn Fn(&SecretPath) -> PathState,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// The path in use, if that could be decided.
    pub path: Option<SecretPath>,
    pub intent: Intent,
}

#[derive(Debug, PartialEq, Hash)]
pub enum Intent {
    /// The tokens are being opened. Saying so would rewrite every status at each start.
    Wait,
    /// No token can answer.
    Unavailable(Problem),
    Blocked(Problem),
    /// Without an origin, it has only sealed values.
    Sync(Option<Origin>),
    /// The path has this tombstone, and the Secret is to follow.
    Withdraw(Origin),
}

impl Intent {
    pub fn is_readable(&self) -> bool {
        !matches!(self, Self::Blocked(problem) if problem.reason != reasons::STALE_TOKEN)
    }
}

/// Every path whose change can change the plan.
pub fn watched_paths(resource: &HSMSecret) -> Vec<SecretPath> {
    let main = resource
        .spec
        .explicit_path()
        .map_or_else(|| default_paths(resource).into(), |path| vec![path.to_owned()]);
    (main.iter().filter(|_| resource.spec.has_main_path()))
        .chain(resource.spec.sources.iter().map(|source| &source.path))
        .filter_map(|path| path.parse().ok())
        .collect()
}

fn default_paths(resource: &HSMSecret) -> [String; 2] {
    let name = resource.name_any();
    [format!("ns/{}/{name}", resource.metadata.namespace.as_deref().unwrap_or_default()), name]
}

pub fn force_request(resource: &HSMSecret) -> Option<&String> {
    resource.annotations().get(annotations::FORCE_SYNC)
}

pub fn plan(resource: &HSMSecret, world: &World) -> Plan {
    match resource.spec.has_main_path().then(|| choose_path(resource, world)).transpose() {
        Ok(main) => Plan {
            intent: decide(resource, world, main.as_ref()).unwrap_or_else(|intent| intent),
            path: main.or_else(|| resource.spec.sources.first()?.path.parse().ok()),
        },
        Err(intent) => Plan { path: None, intent },
    }
}

fn parse(path: &str) -> Result<SecretPath, Intent> {
    path.parse().map_err(|error| {
        Intent::Blocked(Problem::new(reasons::INVALID_SPEC, format!("path {path:?}: {error}")))
    })
}

fn unknown(why: Unknown) -> Intent {
    if why == Unknown::Starting { Intent::Wait } else { Intent::Unavailable(Problem::new(why.reason(), why)) }
}

fn refused(refusal: Refusal) -> Intent {
    Intent::Blocked(Problem::new(refusal.reason(), refusal))
}

fn choose_path(resource: &HSMSecret, world: &World) -> Result<SecretPath, Intent> {
    if let Some(path) = resource.spec.explicit_path() {
        return parse(path);
    }
    let [own, bare] = default_paths(resource);
    let (own, bare) = (parse(&own)?, parse(&bare)?);
    let status = resource.status.as_ref();
    let in_use = |path: &SecretPath| {
        let synced = status.filter(|status| status.version.is_some() || status.secret_ref.is_some());
        synced.and_then(|status| status.path.as_deref()) == Some(path.as_str())
    };
    // Neither a purged tombstone nor a new secret of the same name hands a Secret over to the other path.
    if in_use(&own) {
        return Ok(own);
    }
    let may_read = |path| access::check(world.device, world.subject, Verb::Read, path).is_ok();
    let is_gone = |path| matches!((world.lookup)(path), PathState::Absent | PathState::Deleted(_));
    // The choice would otherwise tell a denied namespace that the path exists.
    if !may_read(&own) || (in_use(&bare) && may_read(&bare) && !is_gone(&bare)) {
        return Ok(bare);
    }
    match (world.lookup)(&own) {
        PathState::Present(_) | PathState::Deleted(_) => Ok(own),
        PathState::Absent if may_read(&bare) || in_use(&bare) => Ok(bare),
        PathState::Absent => Ok(own),
        PathState::Unknown(Unknown::Starting) => Err(Intent::Wait),
        PathState::Unknown(_) if in_use(&bare) => Ok(bare),
        PathState::Unknown(why) => Err(unknown(why)),
    }
}

fn decide(resource: &HSMSecret, world: &World, main: Option<&SecretPath>) -> Result<Intent, Intent> {
    let spec = &resource.spec;
    secret_writer::check_type(spec.target_type()).map_err(refused)?;
    let name = resource.target_name();
    if !secret_writer::is_name(name) {
        let message =
            format!("secretName {name:?} is no valid name: use lower-case letters, digits, '-' and '.'");
        return Err(Intent::Blocked(Problem::new(reasons::INVALID_SPEC, message)));
    }
    let sources = spec.sources.iter().map(|source| parse(&source.path)).collect::<Result<Vec<_>, _>>()?;
    // Without a main path, the first source stands for the Secret's origin.
    let Some(path) = main.or(sources.first()) else { return Ok(Intent::Sync(None)) };
    let own_default = || {
        let [own, _] = default_paths(resource);
        let usable = |own| access::check(world.device, world.subject, Verb::Read, &own).is_ok();
        let offered = spec.explicit_path().is_none() && own != path.as_str() && own.parse().is_ok_and(usable);
        if offered { format!("; or store the secret at {own}") } else { String::new() }
    };
    // The Go operator read the bare name, whatever the namespace.
    let shared_default = || {
        let bare = resource.name_any().parse().ok().filter(|_| spec.explicit_path().is_none());
        let denied =
            bare.and_then(|bare| access::check(world.device, world.subject, Verb::Read, &bare).err());
        denied.map(|denied| format!(". If a shared path is meant: {denied}")).unwrap_or_default()
    };
    for read in [path].into_iter().chain(&sources) {
        if let Err(denied) = access::check(world.device, world.subject, Verb::Read, read) {
            let hint = if Some(read) == main { own_default() } else { String::new() };
            return Err(Intent::Blocked(Problem::new(reasons::ACCESS_DENIED, format!("{denied}{hint}"))));
        }
    }

    let deletes = spec.deletion_policy == Some(DeletionPolicy::Delete);
    let current = |read: &SecretPath| match (world.lookup)(read) {
        PathState::Present(version) => Ok((version, false)),
        PathState::Deleted(version) if deletes => Ok((version, true)),
        PathState::Deleted(_) => Err(Intent::Blocked(deleted(read, false))),
        PathState::Absent => {
            let hint = if Some(read) == main { own_default() + &shared_default() } else { String::new() };
            let message =
                format!("the store has nothing at {read}; write it with `kubectl hsm create {read}`{hint}");
            Err(Intent::Blocked(Problem::new(reasons::PATH_NOT_FOUND, message)))
        }
        PathState::Unknown(why) => Err(unknown(why)),
    };
    let (version, is_tombstone) = current(path)?;
    let is_tombstone = is_tombstone && main.is_some();
    let sources = sources.iter().filter(|source| !is_tombstone && (main.is_some() || *source != path));
    let sources = sources.map(|source| Ok((source.clone(), current(source)?.0)));
    let mut origin =
        origin(world.device, world.store, path.clone(), version, sources.collect::<Result<_, _>>()?);
    if let Some(last) = resource.status.as_ref().and_then(secret_writer::last_origin) {
        origin.follows(&last).map_err(|regression| refused(regression.into()))?;
        // Release 1.0.0 recorded no store for what the Go operator wrote, and that is no change to report.
        if !spec.follows_changes() && last == (Origin { store: None, ..origin.clone() }) {
            origin.store = None;
        }
        if is_tombstone && origin.leaves_store_of(&last, spec.device().is_some()) && !chooses_store(resource)
        {
            return Err(refused(Refusal::OtherStore));
        }
    }
    Ok(if is_tombstone { Intent::Withdraw(origin) } else { Intent::Sync(Some(origin)) })
}

pub fn origin(
    device: &HSMDevice,
    store: StoreId,
    path: SecretPath,
    version: Version,
    sources: BTreeMap<SecretPath, Version>,
) -> Origin {
    Origin { device: device.name_any(), store: Some(store), path, version, sources }
}

pub fn deleted(path: &SecretPath, followed: bool) -> Problem {
    let effect = if followed {
        "what this resource wrote from it is removed"
    } else {
        "an existing Secret stays as it is"
    };
    Problem::new(
        reasons::PATH_DELETED,
        format!("{path} was deleted on the token, and {effect}; write it again, or delete this resource"),
    )
}

/// Whether the spec, and any request to force a sync, have been answered once.
pub fn has_answered(resource: &HSMSecret, status: &HSMSecretStatus) -> bool {
    status.synced_generation == resource.metadata.generation
        && force_request(resource).is_none_or(|request| status.force_sync.as_ref() == Some(request))
}

/// Whether the user has changed the spec or forced a sync since status was last written. An earlier change was made
/// without knowing of this store, and a resource without a status may be a restored one.
pub fn chooses_store(resource: &HSMSecret) -> bool {
    let Some(status) = &resource.status else { return false };
    conditions::readiness(&status.conditions).is_some_and(|ready| {
        ready.observed_generation != resource.metadata.generation
            || force_sync::is_new(resource, &status.seen_force_syncs)
    })
}
