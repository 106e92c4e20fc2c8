//! Whether the versions that can be read at rest hold all that they should, in order.

use super::{
    Finding, Kind,
    values::{Attempt, Checker},
};
use crate::{
    history::{Entrusted, Entry, Event, Held, Rest},
    layout::Item,
};

/// The default of `spec.history.versions`.
const VERSIONS_KEPT: usize = 10;

/// `history` is all that came before the rest.
pub fn losses(history: &[Entry], rest: &Rest) -> Vec<Finding> {
    let writes = Checker::new(history);
    let purged_at = history.iter().rfind(|entry| matches!(entry.event, Event::Purge)).map(|entry| entry.at);
    let mut findings = Vec::new();
    for item in Item::all() {
        let Some(versions) = rest.versions.get(&item.path()) else { continue };
        let attempts = Vec::from_iter(writes.attempts(item));
        let attempt_of =
            |held: &Held| attempts.iter().find(|it| Some(it.write.id) == item.write_of(&held.data));
        let kept = Vec::from_iter(versions.iter().filter_map(attempt_of));
        for put in
            attempts.iter().rev().take(VERSIONS_KEPT).filter(|put| must_be_kept(put, &attempts, purged_at))
        {
            if kept.iter().all(|kept| kept.write.id != put.write.id) {
                findings.push((
                    Kind::Unrecoverable,
                    format!("write {} of {item} is in no version", put.write.id),
                ));
            }
        }
        for pair in kept.windows(2).filter(|pair| pair[0].precedes(pair[1])) {
            let (old, new) = (pair[0].write.id, pair[1].write.id);
            findings.push((Kind::RolledBack, format!("write {old} of {item} was stored over write {new}")));
        }
    }
    for entry in history {
        let Event::Entrusted(Entrusted { path, key, value, stays_current }) = &entry.event else { continue };
        let Some(versions) = rest.versions.get(path) else { continue };
        let (count, kind) =
            if *stays_current { (1, Kind::LostWrite) } else { (usize::MAX, Kind::Unrecoverable) };
        if versions.iter().take(count).all(|held| held.data.get(key) != Some(value)) {
            findings.push((kind, format!("{path} has lost {key}={value}, which it got at {} ms", entry.at)));
        }
    }
    findings
}

/// A token with room for history held it as the current version, and since then neither the retention nor a purge
/// can have ended it.
fn must_be_kept(put: &Attempt, attempts: &[Attempt], purged_at: Option<u64>) -> bool {
    let later = attempts.iter().filter(|other| other.write.id != put.write.id && !other.precedes(put));
    let may_be_purged = purged_at > Some(put.write.began) && later.clone().any(|other| other.write.deletes);
    put.write.reached_every_token
        && later.clone().all(|other| put.precedes(other))
        && later.count() <= VERSIONS_KEPT
        && !may_be_purged
}
