//! What one token needs next to hold what the others do. Pure.

use std::collections::BTreeSet;

use hsm_proto::{SecretPath, Seen, Summary, Version};

use super::{
    StoreError,
    resolve::Resolver,
    view::{Replica, Serial, View},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Copy {
    pub path: SecretPath,
    pub version: Version,
    /// With what it replaces, which may be kept in the same request.
    pub size: u32,
    pub sources: Vec<Serial>,
    /// What the token holds now.
    pub replaces: Option<Version>,
    /// Where that is kept, in the same commit, if its values differ.
    pub keep_at: Option<SecretPath>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Idle,
    /// With all of `copies` on it, the token may claim `caught_up` and the pool's store id.
    Copy {
        copies: Vec<Copy>,
        caught_up: Option<Seen>,
    },
    /// All that its damaged pages held has been copied back.
    DropDamage,
    Purge(Seen),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub step: Step,
    /// Paths on which it differs, and that are left alone until a person decides.
    pub unsettled: Vec<SecretPath>,
    /// Copies are waiting to be compared, or for a page's loss to be accepted.
    pub waiting: bool,
}

impl Plan {
    pub fn is_in_sync(&self) -> bool {
        self.step == Step::Idle && self.unsettled.is_empty() && !self.waiting
    }
}

pub fn plan(view: &View, serial: &Serial) -> Plan {
    let mut plan = Plan { step: Step::Idle, unsettled: Vec::new(), waiting: !view.settled };
    let Some(replica) = view.replicas.get(serial) else { return plan };
    if !view.settled || !view.mirrors {
        return plan;
    }
    let resolver = Resolver::new(view);
    let has_old_layout = view.replicas.len() > 1 && replica.entries.values().any(|entry| entry.old_layout);
    let (mut copies, mut incomplete, mut strays) = (Vec::new(), false, false);
    // A lone token has nobody to differ from.
    for path in if view.replicas.len() > 1 { view.paths_in_question(replica) } else { Vec::new() } {
        let held = replica.entries.get(path);
        let best = resolver.best(path).filter(|best| held.is_none_or(|held| held.version <= best.version));
        let Some(best) = best else {
            if held.is_some_and(|held| !held.deleted) {
                strays = true;
                plan.unsettled.push(path.clone());
            }
            continue;
        };
        // Until every loser has been kept, no token may claim to have seen it.
        incomplete |= view
            .replicas
            .keys()
            .any(|other| other != serial && keep_at(&resolver, other, path, best).is_some());
        if best.version.is_legacy() {
            if resolver.needs_comparing(path) {
                plan.waiting = true;
                continue;
            }
            // A token that the Go operator filled is not written to only because it lacks something.
            if view.disputed.contains(path) || (held.is_none() && has_old_layout && !best.deleted) {
                plan.unsettled.push(path.clone());
                continue;
            }
            if held.is_some() || has_old_layout {
                continue;
            }
        }
        if held.is_some_and(|held| held.version == best.version) {
            continue;
        }
        if resolver.may_have_lost(serial, path, best.version) {
            (incomplete, plan.waiting) = (true, true);
            continue;
        }
        copies.push(Copy {
            path: path.clone(),
            version: best.version,
            size: best.size.saturating_add(held.map_or(0, |held| held.size)),
            sources: resolver.holders(path, best.version).cloned().collect(),
            replaces: held.map(|held| held.version),
            keep_at: keep_at(&resolver, serial, path, best),
        });
    }
    keep_losers_with_their_winners(&resolver, serial, &mut copies);
    // A copy may be cut off anywhere, and a loser must be safe here before this token gives it up.
    copies.sort_by_key(|copy| !copy.path.is_conflict());
    let other_store = replica.store_id.is_some_and(|id| id != view.marks.store_id);
    let behind = other_store || !replica.seen.covers(&resolver.sound);
    if !copies.is_empty() || (behind && !incomplete) {
        plan.step = Step::Copy { copies, caught_up: (!incomplete).then(|| resolver.sound.clone()) };
    } else if incomplete || plan.waiting {
        plan.waiting = true;
    } else if replica.damaged && !resolver.lacks_a_copy(serial) {
        plan.step = Step::DropDamage;
    } else if !strays && !replica.damaged && !replica.horizon.covers(&resolver.horizon) {
        plan.step = Step::Purge(resolver.horizon.clone());
    }
    plan
}

/// Where another token has kept this one's loser already, the two copies become one. Apart, a full token could take
/// the winner and have no room for the loser, which would be left with one copy less.
fn keep_losers_with_their_winners(resolver: &Resolver, serial: &Serial, copies: &mut Vec<Copy>) {
    let is_new_loser = |copy: &&Copy| {
        copy.path.is_conflict()
            && copy.replaces.is_none()
            && resolver.best(&copy.path).is_some_and(|best| !best.deleted)
    };
    let losers: BTreeSet<_> =
        copies.iter().filter(is_new_loser).map(|copy| (copy.path.clone(), copy.version)).collect();
    if losers.is_empty() {
        return;
    }
    let mut joined = BTreeSet::new();
    for copy in copies.iter_mut() {
        let loser = copy.replaces.map(|version| (conflict_path(serial, &copy.path, version), version));
        if let Some((place, _)) = loser.filter(|loser| losers.contains(loser)) {
            copy.keep_at = Some(place.clone());
            joined.insert(place);
        }
    }
    copies.retain(|copy| !joined.contains(&copy.path));
}

/// Where this token's value of the path must be kept before `winner` replaces it, if it must.
fn keep_at(resolver: &Resolver, serial: &Serial, path: &SecretPath, winner: &Summary) -> Option<SecretPath> {
    let view = resolver.view;
    let replica = view.replicas.get(serial)?;
    let loser = replica.entries.get(path).filter(|held| held.version < winner.version && !held.deleted)?;
    if winner.version.is_legacy() || resolver.predates_purge(serial, replica, loser) {
        return None;
    }
    let superseded = if loser.version.is_legacy() {
        view.marks.has_agreed(serial)
    } else {
        // A token that has seen the loser and holds the winner has been through this already.
        let dealt_with = |holder: &Replica| !holder.damaged && holder.seen.covers(&loser.seen);
        winner.seen.covers(&loser.seen)
            || resolver
                .holders(path, winner.version)
                .filter_map(|holder| view.replicas.get(holder))
                .any(dealt_with)
    };
    let place = conflict_path(serial, path, loser.version);
    (!superseded && resolver.best(&place).is_none()).then_some(place)
}

/// The same for every token that holds the loser, so that it is kept once. The Go operator's versions
/// do not tell values apart, so those are kept once for each token.
pub fn conflict_path(serial: &str, path: &SecretPath, loser: Version) -> SecretPath {
    if !loser.is_legacy() {
        return path.conflict(loser);
    }
    let digits = hsm_proto::naming::short_hash(&format!("{serial}\0{}", loser.write_id), 16);
    path.conflict(Version::legacy(u64::from_str_radix(&digits, 16).unwrap_or_default()))
}

/// The horizon that frees every tombstone, and how many there are. All of `members` must be in sync.
pub fn purge_horizon(view: &View, members: &[Serial]) -> Result<(Seen, usize), StoreError> {
    let resolver = Resolver::new(view);
    if let Some(away) =
        members.iter().chain(view.marks.members.keys()).find(|serial| !view.replicas.contains_key(*serial))
    {
        return Err(StoreError::Refused(format!(
            "a purge needs every member, or a deleted secret could return with {away}; attach it, or retire it \
             with `kubectl hsm devices forget {away}`"
        )));
    }
    resolver.outage().map_or(Ok(()), Err)?;
    let deleted: Vec<_> = view
        .paths()
        .into_iter()
        .filter(|path| resolver.best(path).is_some_and(|best| best.deleted))
        .collect();
    let lags = view.replicas.iter().find(|(serial, replica)| {
        let undeleted = |path: &&SecretPath| replica.entries.get(*path).is_some_and(|held| !held.deleted);
        replica.damaged || !plan(view, serial).is_in_sync() || deleted.iter().any(undeleted)
    });
    if let Some((serial, _)) = lags {
        return Err(StoreError::Refused(format!(
            "a purge needs every member in sync, and {serial} is not; the HSMPool's status says why"
        )));
    }
    // A restored tombstone has seen tokens that are no more.
    let mut horizon = resolver.sound.clone();
    deleted.iter().flat_map(|path| resolver.votes(path)).for_each(|(_, entry)| horizon.join(&entry.seen));
    Ok((horizon, deleted.len()))
}
