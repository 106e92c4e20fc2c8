//! Earlier versions. Each token keeps what it has room for, and the store's history is theirs together.
//!
//! Only a token that holds a path's current version is asked: one that lags may have what was destroyed since.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use hsm_proto::{
    Content, HistoryEntry, SecretPath, TRAVELLING_HISTORY_BYTES, Version, travelling,
    wire::agent_v1::{HistoryRequest, history_request},
};
use hsm_secrets::history::{Timeline, VersionState};

use super::{PathState, Serial, Store, StoreError, Unknown, resolve::Resolver};

/// How long the others are waited for, once one token has answered for each path.
const STRAGGLERS: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(super) struct Wanted {
    pub path: SecretPath,
    /// The version whose history this is.
    pub held: Version,
    /// Only later versions.
    pub after: Option<Version>,
    pub only: Option<Version>,
}

impl Wanted {
    pub fn all(path: &SecretPath, held: Version) -> Self {
        Self { path: path.clone(), held, after: None, only: None }
    }

    fn to_wire(&self) -> history_request::Wanted {
        let (after, only) = (self.after.map(Into::into), self.only.map(Into::into));
        history_request::Wanted { path: self.path.to_string(), after, only }
    }
}

/// Newest first. Of two for one version, the one that says more.
fn merge(mut entries: Vec<HistoryEntry>, wanted: &Wanted) -> Vec<HistoryEntry> {
    entries.retain(|entry| entry.version() <= wanted.held);
    entries.sort_by_cached_key(|entry| Reverse((entry.version(), entry.is_kept(), entry.encoded().len())));
    entries.dedup_by_key(|entry| entry.version());
    if wanted.only.is_some() { entries } else { travelling(entries.iter()).cloned().collect() }
}

impl Store {
    /// The entries of the first paths, which differ: of at least one, and of as many as one request should carry.
    pub(super) async fn entries(
        &self,
        wanted: &[Wanted],
        with_content: bool,
    ) -> Result<Vec<Vec<HistoryEntry>>, StoreError> {
        let ask = |(serial, indices): (Serial, Vec<usize>)| async move {
            let request = HistoryRequest {
                wanted: indices.iter().map(|index| wanted[*index].to_wire()).collect(),
                with_content,
            };
            let answer = self
                .agent(&serial)?
                .history(request)
                .await
                .map_err(|error| StoreError::at(&serial, error))?;
            Ok((indices, answer))
        };
        let mut asking: FuturesUnordered<_> = self.by_holder(wanted).into_iter().map(ask).collect();
        let (mut found, mut is_answered) = (BTreeMap::<_, Vec<_>>::new(), vec![false; wanted.len()]);
        let (mut count, mut failure) = (wanted.len(), None::<StoreError>);
        loop {
            let patience = if is_answered[..count].contains(&false) { Duration::MAX } else { STRAGGLERS };
            match tokio::time::timeout(patience, asking.next()).await {
                Ok(Some(Ok((indices, (entries, covered))))) => {
                    indices.iter().take(covered).for_each(|index| is_answered[*index] = true);
                    count = count.min(indices.get(covered.max(1)).copied().unwrap_or(count));
                    entries
                        .into_iter()
                        .for_each(|entry| found.entry(entry.path().clone()).or_default().push(entry));
                }
                Ok(Some(Err(error))) => failure = failure.or(Some(error)),
                Ok(None) | Err(_) => break,
            }
        }
        if is_answered[..count].contains(&false) {
            return Err(failure.unwrap_or(Unknown::NoToken.into()));
        }
        let mut bytes = 0;
        let merged = wanted[..count]
            .iter()
            .map(|wanted| merge(found.remove(&wanted.path).unwrap_or_default(), wanted));
        let fits = |entries: &Vec<HistoryEntry>| {
            let before = bytes;
            bytes += entries.iter().map(|entry| entry.encoded().len()).sum::<usize>();
            before < TRAVELLING_HISTORY_BYTES
        };
        Ok(merged.take_while(fits).collect())
    }

    /// Whom to ask about which. A slow token is asked only where no other can be.
    fn by_holder(&self, wanted: &[Wanted]) -> BTreeMap<Serial, Vec<usize>> {
        let (state, mut asked) = (self.0.state.read(), BTreeMap::<_, Vec<_>>::new());
        for (index, Wanted { path, held, .. }) in wanted.iter().enumerate() {
            let holders = state.connections.keys().filter(|serial| state.view.holds(serial, path, *held));
            let (slow, quick): (Vec<_>, Vec<_>) = holders.partition(|serial| state.is_slow(serial));
            for serial in if quick.is_empty() { slow } else { quick } {
                asked.entry(serial.clone()).or_default().push(index);
            }
        }
        asked
    }

    /// The values that lost to a concurrent write of the path, and where each is kept.
    pub fn losers_of(&self, path: &SecretPath) -> Vec<(Version, SecretPath)> {
        let state = self.0.state.read();
        let resolver = Resolver::new(&state.view);
        let loser = |place: &SecretPath| {
            let version = resolver.best(place)?.version;
            place.keeps_loser_of(path, version).then(|| (version, place.clone()))
        };
        state.view.index.conflicts.iter().filter_map(loser).collect()
    }

    /// Of those paths that have a record, in the order asked.
    pub async fn timelines(&self, paths: &[SecretPath]) -> Result<Vec<Timeline>, StoreError> {
        let (mut wanted, mut deletions) = (Vec::new(), Vec::new());
        for path in paths {
            match self.lookup_when_started(path).await {
                state @ (PathState::Present(version) | PathState::Deleted(version)) => {
                    wanted.push(Wanted::all(path, version));
                    deletions.push(matches!(state, PathState::Deleted(_)));
                }
                PathState::Absent => {}
                PathState::Unknown(why) => return Err(why.into()),
            }
        }
        let mut timelines = Vec::new();
        while timelines.len() < wanted.len() {
            for entries in self.entries(&wanted[timelines.len()..], false).await? {
                let (Wanted { path, held, .. }, is_deleted) =
                    (&wanted[timelines.len()], deletions[timelines.len()]);
                let losers = Vec::from_iter(self.losers_of(path).into_iter().map(|(version, _)| version));
                timelines.push(Timeline::new(path, (*held, is_deleted), &entries, &losers));
            }
        }
        Ok(timelines)
    }

    /// What a version of the timeline held. `None` if its values are not kept.
    pub async fn read_version(
        &self,
        timeline: &Timeline,
        version: Version,
    ) -> Result<Option<Content>, StoreError> {
        let Some((revision, held)) = timeline.with_values(version).ok().zip(timeline.current()) else {
            return Ok(None);
        };
        let path = &revision.path;
        let place = match revision.state {
            VersionState::Current => Some(path.clone()),
            _ => {
                self.losers_of(path).into_iter().find(|(loser, _)| *loser == version).map(|(_, place)| place)
            }
        };
        if let Some(place) = place
            && let Some(record) = self.read(&place).await?.filter(|record| record.version() == version)
        {
            return Ok(record.decode_content());
        }
        let entries =
            self.entries(&[Wanted { only: Some(version), ..Wanted::all(path, held) }], true).await?;
        Ok(entries.iter().flatten().find_map(HistoryEntry::content))
    }
}
