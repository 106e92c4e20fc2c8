//! Looking paths up, and fetching their records from whichever token answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use hsm_proto::{Record, SecretPath, Value, Version, wire::agent_v1::RandomRequest};

use super::{PathState, Serial, Store, StoreError, Unknown, in_flight::weight, resolve::Resolver};
use crate::agent::{self, Agent, AgentError};

/// An agent reads from memory, so one that takes longer than this is hedged: the next token is asked as well.
const HEDGE_AFTER: Duration = Duration::from_millis(250);
/// Longer than the pool waits for its tokens when it starts.
pub(super) const START_UP: Duration = Duration::from_secs(45);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub path: SecretPath,
    pub state: PathState,
    /// Of the encoded record.
    pub size: u32,
    /// Tokens within reach that hold that version.
    pub copies: usize,
}

impl Store {
    pub fn lookup(&self, path: &SecretPath) -> PathState {
        Resolver::new(&self.0.state.read().view).resolve(path)
    }

    /// Like [`lookup`](Self::lookup), but waits for the tokens to be opened.
    pub async fn lookup_when_started(&self, path: &SecretPath) -> PathState {
        let starting = PathState::Unknown(Unknown::Starting);
        let look = |state: &super::store::State| {
            Some(Resolver::new(&state.view).resolve(path)).filter(|found| *found != starting)
        };
        self.wait_for(START_UP, look).await.unwrap_or(starting)
    }

    /// Until every token has had its chance to open, or that has taken too long.
    pub async fn wait_until_started(&self) {
        self.wait_for(START_UP, |state| state.view.started.then_some(())).await;
    }

    /// Every path with an entry, tombstones too, in order. An outage is an error, never an empty list.
    pub async fn list(&self) -> Result<Vec<Listed>, StoreError> {
        self.wait_until_started().await;
        let state = self.0.state.read();
        let resolver = Resolver::new(&state.view);
        if let Some(outage) = resolver.outage() {
            return Err(outage.into());
        }
        let listed = |path: &SecretPath| {
            let best = resolver.best(path);
            let copies = best.map_or(0, |best| resolver.tokens_holding(path, best.version).count());
            Listed {
                path: path.clone(),
                state: resolver.resolve(path),
                size: best.map_or(0, |best| best.size),
                copies,
            }
        };
        Ok(state
            .view
            .paths()
            .into_iter()
            .map(listed)
            .filter(|listed| listed.state != PathState::Absent)
            .collect())
    }

    /// The paths below `folder` that hold something, with their versions. It walks no others.
    pub fn present_under(&self, folder: &str) -> Result<Vec<(SecretPath, Version)>, Unknown> {
        let (state, prefix) = (self.0.state.read(), format!("{folder}/"));
        let resolver = Resolver::new(&state.view);
        resolver.outage().map_or(Ok(()), Err)?;
        let from = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        let paths = state.view.catalogs.values().flat_map(|catalog| {
            catalog
                .entries
                .range::<str, _>(from)
                .map(|(path, _)| path)
                .take_while(|path| path.is_under(folder))
        });
        let present = |path: &SecretPath| match resolver.resolve(path) {
            PathState::Present(version) => Some((path.clone(), version)),
            _ => None,
        };
        Ok(BTreeSet::from_iter(paths).into_iter().filter_map(present).collect())
    }

    /// The current record, which may be a tombstone; `None` if the path is known to be absent.
    pub async fn read(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        let version = match self.lookup_when_started(path).await {
            PathState::Present(version) | PathState::Deleted(version) => version,
            PathState::Absent => return Ok(None),
            PathState::Unknown(why) => return Err(why.into()),
        };
        let recent = self.0.state.read().recent.lock().get(path, version);
        let record = match recent {
            Some(record) => record,
            None => match self.fetch(&[(path.clone(), version)]).await?.pop() {
                Some(record) => record,
                None => return Ok(None),
            },
        };
        self.secure(path, record.version()).await?;
        Ok(Some(record))
    }

    /// Like [`read`](Self::read), for a client, who may well ask again.
    pub async fn read_and_keep(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        let record = self.read(path).await?;
        record.iter().for_each(|record| self.keep_if_current(record));
        Ok(record)
    }

    fn keep_if_current(&self, record: &Record) {
        let state = self.0.state.read();
        if Resolver::new(&state.view).resolve(record.path()) == PathState::Present(record.version()) {
            state.recent.lock().keep(record);
        }
    }

    /// Shows `see` the record of each of these that is present, a batch at a time.
    pub async fn scan(&self, mut listed: &[Listed], mut see: impl FnMut(&Record)) -> Result<(), StoreError> {
        while !listed.is_empty() {
            let batch = super::in_flight::next_batch(&mut listed, |listed| listed.size as usize).iter();
            let wanted = batch.filter_map(|listed| match listed.state {
                PathState::Present(version) => Some((listed.path.clone(), version)),
                _ => None,
            });
            let wanted = Vec::from_iter(wanted);
            self.fetch(&wanted).await?.iter().for_each(&mut see);
        }
        Ok(())
    }

    /// These versions or later ones, in the order asked. A failed read is an error, never an absence.
    pub(super) async fn fetch(&self, wanted: &[(SecretPath, Version)]) -> Result<Vec<Record>, StoreError> {
        let bytes = wanted.iter().map(|(path, _)| weight(self.bytes_at(path) as usize)).sum();
        let _room = self.0.reads.wait_for(bytes).await?;
        let mut by_holders: BTreeMap<Vec<Serial>, Vec<(SecretPath, Version)>> = BTreeMap::new();
        {
            let state = self.0.state.read();
            for (path, version) in wanted {
                let holds = |serial: &&Serial| state.view.holds(serial, path, *version);
                let mut holders: Vec<_> = state.connections.keys().filter(holds).cloned().collect();
                holders.sort_by_key(|serial| state.is_slow(serial));
                by_holders.entry(holders).or_default().push((path.clone(), *version));
            }
        }
        let mut found = BTreeMap::new();
        for (holders, wanted) in by_holders {
            let paths: Vec<_> = wanted.iter().map(|(path, _)| path.clone()).collect();
            let read = async |agent: Agent| {
                let records: BTreeMap<_, _> = agent
                    .read(&paths)
                    .await?
                    .into_iter()
                    .map(|record| (record.path().clone(), record))
                    .collect();
                let whole = wanted.iter().all(|(path, version)| {
                    records.get(path).is_some_and(|record| record.version() >= *version)
                });
                whole
                    .then_some(records)
                    .ok_or_else(|| AgentError::Unavailable("it no longer holds the secret".into()))
            };
            let ask = |serial: Serial| {
                let reading = self.agent(&serial).map(&read);
                async move { reading?.await.map_err(|error| StoreError::at(&serial, error)) }
            };
            found.append(&mut hedged(&holders, HEDGE_AFTER, ask).await?);
        }
        Ok(wanted.iter().filter_map(|(path, _)| found.get(path).cloned()).collect())
    }

    /// That token's own record of the path, whether or not it counts.
    pub(super) async fn read_from(
        &self,
        serial: &Serial,
        path: &SecretPath,
    ) -> Result<Option<Record>, StoreError> {
        let read = self.agent(serial)?.read(std::slice::from_ref(path)).await;
        Ok(read.map_err(|error| StoreError::at(serial, error))?.pop())
    }

    /// At most 1,024 bytes from a token's random generator.
    pub async fn random(&self, length: u32) -> Result<Value, StoreError> {
        let serials: Vec<_> = self.serving().into_iter().collect();
        let ask = |serial: Serial| async move {
            let reply =
                agent::within(agent::SLOW, self.agent(&serial)?.client().random(RandomRequest { length }))
                    .await;
            Ok(Value::new(std::mem::take(&mut reply.map_err(|error| StoreError::at(&serial, error))?.bytes)))
        };
        hedged(&serials, HEDGE_AFTER, ask).await
    }

    pub(super) fn agent(&self, serial: &Serial) -> Result<Agent, StoreError> {
        match self.0.state.read().connections.get(serial) {
            Some(connection) => Ok(connection.agent.clone()),
            None => Err(StoreError::Token {
                serial: serial.clone(),
                message: "it is not serving the store".into(),
            }),
        }
    }
}

/// A hedged request: the next token is tried at once when one fails, and beside it when one is slow.
/// If all fail, the first error is returned.
pub(super) async fn hedged<T, F: Future<Output = Result<T, StoreError>>>(
    serials: &[Serial],
    patience: Duration,
    mut attempt: impl FnMut(Serial) -> F,
) -> Result<T, StoreError> {
    let (mut untried, mut running, mut failure) = (serials.iter(), FuturesUnordered::new(), None);
    loop {
        running.extend(untried.next().cloned().map(&mut attempt));
        match tokio::time::timeout(patience, running.next()).await {
            Ok(Some(Ok(found))) => return Ok(found),
            Ok(Some(Err(error))) => failure = failure.or(Some(error)),
            Ok(None) => return Err(failure.unwrap_or(Unknown::NoToken.into())),
            Err(_still_running) => {}
        }
    }
}
