//! An open token, and how the offline tool writes to it.

use std::time::{Duration, Instant};

use hsm_agent::{
    Driver, StoreError, TokenError,
    hardware::{Rejections, Token, Writer},
    store::{Change, Precondition, Replaced, Shortage, Store, Write},
};
use hsm_proto::{MAX_PATHS, Origin, Record, SecretPath, StoreId, VersionVector, now_millis};
use hsm_secrets::edit::{Body, Edit, Provenance, Stored, mint};
use hsm_supervisor::Failure;

use super::{interrupt, last_write::LastWrite, pin};

/// Long enough for another run of this tool to finish; an agent never lets go.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);
const CLAIM_POLL: Duration = Duration::from_millis(50);

pub struct Access {
    pub driver: Driver,
    pub pin: pin::Flags,
}

pub struct Session {
    pub token: Box<dyn Token>,
    pub store: Store,
}

/// What a path was found to hold.
pub struct Reading(Result<Option<Record>, StoreError>);

impl Reading {
    pub fn as_stored(&self) -> Stored<'_> {
        self.0.as_ref().map_or(Stored::Unreadable, |record| record.as_ref().into())
    }
}

/// Who the history says wrote. The tool knows nobody but whoever has the PIN.
pub const AUTHOR: &str = "offline tool";

/// What to store at a path.
pub struct Update {
    pub path: SecretPath,
    pub body: Body,
    pub provenance: Provenance,
}

impl Update {
    /// For the `body` that `edit` made of `stored`.
    pub fn of(path: &SecretPath, edit: &Edit, stored: Stored, body: Body) -> Self {
        Self { path: path.clone(), provenance: edit.provenance(AUTHOR, stored, &body), body }
    }
}

pub fn refuse_sealing_key(path: &SecretPath) -> Result<(), Failure> {
    match path.is_sealing_key() {
        true => {
            Err(format!("{path} is kept for sealing keys, which leave a token only through `token export`")
                .into())
        }
        false => Ok(()),
    }
}

impl Access {
    fn find(&self) -> Result<Box<dyn Token>, TokenError> {
        let deadline = Instant::now() + CLAIM_PATIENCE;
        loop {
            match self.driver.find() {
                Err(TokenError::InUse) if Instant::now() < deadline => std::thread::sleep(CLAIM_POLL),
                found => return found,
            }
        }
    }

    /// Refuses pages that were rolled back, since any value in them may be an older one.
    pub fn open(&self) -> Result<Session, Failure> {
        let session = self.open_as_it_is()?;
        if session.store.is_rolled_back() { Err(StoreError::RolledBack.into()) } else { Ok(session) }
    }

    pub fn open_as_it_is(&self) -> Result<Session, Failure> {
        let mut token = self.find()?;
        if !token.description().tries.has_pin {
            return Err(token.description().loss.map_or(TokenError::Uninitialized, TokenError::Lost).into());
        }
        let pin = self.pin.read()?;
        let rejections = Rejections::of(&token.description().identity, super::state_directory());
        rejections.log_in(&mut *token, &pin, self.pin.final_try(), self.pin.retry_pin)?;
        interrupt::only_between(self.driver.calls().clone())?;
        let settings = token.settings();
        Ok(Session { store: Store::load(&mut *token, settings)?, token })
    }
}

impl Session {
    /// Every verb but `export` and a restore reads through this or [`stored`](Self::stored), which keep sealing keys out.
    pub fn read(&self, path: &SecretPath) -> Result<Option<Record>, Failure> {
        refuse_sealing_key(path)?;
        Ok(self.store.get(path)?)
    }

    /// What `edit` starts from. Only one that replaces everything goes ahead on a path that cannot be read.
    pub fn stored(&self, path: &SecretPath, edit: &Edit) -> Result<Reading, Failure> {
        refuse_sealing_key(path)?;
        match self.store.get(path) {
            Err(error) if !edit.replaces_everything() => Err(error.into()),
            read => Ok(Reading(read)),
        }
    }

    /// Says on stderr that a listing may lack secrets, and whether it may.
    pub fn warn_if_incomplete(&self) -> bool {
        let usage = self.store.usage();
        if usage.damaged_pages > 0 {
            eprintln!("Warning: pages are damaged, so secrets may be missing here; `token check` says more");
        }
        for path in &usage.doubtful_paths {
            eprintln!("Warning: {path} cannot be read; `token check` says more");
        }
        usage.damaged_pages > 0 || !usage.doubtful_paths.is_empty()
    }

    fn changes(
        &self,
        updates: &[Update],
        origin: Origin,
    ) -> Result<(Vec<Change>, VersionVector), StoreError> {
        let catalog = self.store.catalog();
        // What was stored once can be restored, however much it is.
        let is_new = |Update { path, body, .. }: &&Update| {
            matches!(body, Body::Content(_)) && catalog.get(path.as_str()).is_none()
        };
        let new = updates.iter().filter(is_new).count();
        if new > 0 && catalog.len() + new > MAX_PATHS {
            return Err(Shortage::Paths(catalog.len() + new).into());
        }
        let version =
            mint(self.store.highest_clock(), updates.iter().map(|update| &update.body), now_millis())?;
        // Also where it only restores: a mirror must learn that this token has something new.
        let commit = VersionVector::from(vec![(origin, version.clock)]);
        let change = |Update { path, body, provenance }: &Update| {
            let replaced = catalog.get(path.as_str()).map(|entry| entry.summary().seen);
            let record = body.to_record(path, version, &replaced.unwrap_or_default(), &commit);
            let (record, history) = provenance.attach(body, record);
            Change { record, precondition: Precondition::None, history }
        };
        Ok((updates.iter().map(change).collect(), commit))
    }

    /// For a dry run. It says on stderr that the updates fit, or fails.
    pub fn foretell(&self, updates: &[Update]) -> Result<(), StoreError> {
        self.rehearse(updates).map(|()| eprintln!("It fits the token."))
    }

    /// Fails as `write` would, and touches nothing.
    fn rehearse(&self, updates: &[Update]) -> Result<(), StoreError> {
        if updates.is_empty() {
            return Ok(());
        }
        let own = |token_id| self.token.origin(token_id, Writer::OfflineTool);
        let origin = self.store.token_id().map_or(Origin(u32::MAX), own);
        self.store.rehearse(&self.changes(updates, origin)?.0)
    }

    /// Sets the token up if this is its first write, as a member of the store `store_id` if there is one.
    pub fn write(
        &mut self,
        updates: &[Update],
        store_id: Option<StoreId>,
        adopt: bool,
    ) -> Result<(), StoreError> {
        if updates.is_empty() {
            // What is held already is safe only once an interrupted commit has been finished.
            return self.store.recover(&mut *self.token);
        }
        if self.store.token_id().is_none() {
            self.rehearse(updates)?;
        }
        let token_id = self.store.set_up(&mut *self.token, store_id.map_or_else(StoreId::random, Ok)?)?;
        let lineage = self.store.lineage().ok_or(StoreError::NotSetUp)?;
        let last_write = LastWrite::to(token_id, self.token.origin(token_id, Writer::OfflineTool));
        let (changes, seen) = self.changes(updates, last_write.next_origin(&lineage.seen)?)?;
        let write = Write { token_id, store_id: lineage.store_id, changes, seen, adopt, retention: None };
        let replaced = Replaced::by(&write, self.store.catalog());
        self.store.write(&mut *self.token, &write)?;
        last_write.note(&write.seen);
        for path in replaced.unkept(self.store.versions()).filter(|_| self.store.retention().versions > 0) {
            eprintln!(
                "Warning: the token had no room to keep the earlier version of {path}, so it cannot be rolled back"
            );
        }
        Ok(())
    }
}
