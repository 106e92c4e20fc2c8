//! What one token needs next to hold what the others do. Pure.

use std::collections::BTreeSet;

use hsm_proto::{SecretPath, Summary, Version, VersionVector};

use super::{
    StoreError,
    old_layout::{Exception, conflict_path, identifies_value},
    resolve::Resolver,
    view::{Serial, View},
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
        caught_up: Option<VersionVector>,
    },
    /// It makes this claim, to count the copies that it has from a forgotten member.
    Count(VersionVector),
    /// All that its damaged pages held has been copied back.
    DropDamage,
    Purge(VersionVector),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub(crate) step: Step,
    /// Paths on which it differs, and that are left alone until a person decides.
    pub(crate) unsettled: Vec<SecretPath>,
    /// Copies are waiting to be compared, or for a page's loss to be accepted.
    pub(crate) waiting: bool,
}

impl Plan {
    pub fn is_idle(&self) -> bool {
        self.step == Step::Idle
    }

    pub fn has_step_of(&self, other: &Self) -> bool {
        self.step == other.step
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_idle() && self.unsettled.is_empty() && !self.waiting
    }
}

pub fn plan(view: &View, serial: &Serial) -> Plan {
    let mut plan = Plan { step: Step::Idle, unsettled: Vec::new(), waiting: !view.started };
    let Some(catalog) = view.catalogs.get(serial) else { return plan };
    if let Some(claim) = view.claim_due(serial).filter(|_| view.started) {
        return Plan { step: Step::Count(claim), ..plan };
    }
    if !view.started || !view.mirrors {
        return plan;
    }
    let resolver = Resolver::new(view);
    let has_old_layout = view.catalogs.len() > 1 && view.index.token(serial).old_layout_entries > 0;
    let (mut copies, mut incomplete, mut strays) = (Vec::new(), false, false);
    // A lone token has nobody to differ from.
    for path in view.index.in_question.iter().take_while(|_| view.catalogs.len() > 1) {
        // It is not copied, so no token may claim to have seen it, and no damage may count as healed.
        incomplete |= resolver.is_purged_or_lost(path);
        let held = catalog.entries.get(path);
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
            .catalogs
            .keys()
            .any(|other| other != serial && keep_at(&resolver, other, path, best).is_some());
        if let Some(exception) = resolver.exception_to_mirroring(path, best, held, has_old_layout) {
            match exception {
                Exception::NotCompared => plan.waiting = true,
                Exception::Unsettled => plan.unsettled.push(path.clone()),
                Exception::LeftAlone => {}
            }
            continue;
        }
        if held.is_some_and(|held| held.version == best.version) {
            continue;
        }
        if resolver.may_have_lost(serial, path, best.version) {
            incomplete = true;
            plan.waiting = true;
            continue;
        }
        copies.push(Copy {
            path: path.clone(),
            version: best.version,
            size: best.size.saturating_add(held.map_or(0, |held| held.size)),
            sources: resolver.tokens_holding(path, best.version).cloned().collect(),
            replaces: held.map(|held| held.version),
            keep_at: keep_at(&resolver, serial, path, best),
        });
    }
    keep_losers_with_their_winners(&resolver, serial, &mut copies);
    // A copy may be cut off anywhere, and a loser must be safe here before this token gives it up.
    copies.sort_by_key(|copy| !copy.path.is_conflict());
    let other_store = catalog.store_id.is_some_and(|id| id != view.marks.store_id);
    let behind = other_store || !catalog.seen.covers(&resolver.sound);
    if !copies.is_empty() || (behind && !incomplete) {
        plan.step = Step::Copy { copies, caught_up: (!incomplete).then(|| resolver.sound.clone()) };
    } else if incomplete || plan.waiting {
        plan.waiting = true;
    } else if catalog.damaged && !resolver.lacks_a_copy(serial) {
        plan.step = Step::DropDamage;
    } else if !strays && !catalog.damaged && !catalog.horizon.covers(&resolver.horizon) {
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
    let catalog = view.catalogs.get(serial)?;
    let loser = catalog.entries.get(path).filter(|held| held.version < winner.version && !held.deleted)?;
    if !identifies_value(winner.version) || resolver.predates_purge(serial, catalog, loser) {
        return None;
    }
    let superseded = if !identifies_value(loser.version) {
        // No version vector counts it, but the writer saw it if all tokens had been found to agree.
        view.marks.has_agreed(serial)
    } else {
        // A token that has seen the loser and holds the winner has been through this already.
        winner.seen.covers(&loser.seen)
            || resolver
                .tokens_holding(path, winner.version)
                .filter_map(|holder| view.catalogs.get(holder))
                .any(|holder| holder.would_hold(loser))
    };
    let place = conflict_path(serial, path, loser.version);
    // The copy of a token that missed a purge does not count, since it may have been deleted. This token still has
    // the loser as its value, so it was not.
    let is_kept = view.catalogs.values().any(|other| other.entries.get(&place).is_some_and(|it| !it.deleted));
    ((is_kept || !superseded) && resolver.best(&place).is_none()).then_some(place)
}

/// The horizon that frees every tombstone, and how many there are. All of `members` must be in sync.
pub fn purge_horizon(view: &View, members: &[Serial]) -> Result<(VersionVector, usize), StoreError> {
    let resolver = Resolver::new(view);
    if let Some(away) =
        members.iter().chain(view.marks.members.keys()).find(|serial| !view.catalogs.contains_key(*serial))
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
    let lags = view.catalogs.iter().find(|(serial, catalog)| {
        let undeleted = |path: &&SecretPath| catalog.entries.get(*path).is_some_and(|held| !held.deleted);
        catalog.damaged || !plan(view, serial).is_in_sync() || deleted.iter().any(undeleted)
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
