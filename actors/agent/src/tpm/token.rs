//! A TPM and a directory, as one token.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use hsm_proto::{Origin, Pin, TPM_PROFILE, TokenId, Value};

use super::{Chip, ChipIdentity, Key, check_strength, directory::Directory};
use crate::{
    config::{Encryption, Interface, SerialCheck, TokenConfig},
    error::{Loss, TokenError},
    format::{cipher::orphan_point, header::Point, label::PageNumber},
    hardware::{self, CreationStamp, Description, FinalTry, Identity, Initiative, Tries, Writer, machine_id},
    store::{Budget, KeyHolder, Listing, Pages, Settings, Space},
};

const PAGE_SIZE: usize = 32 << 10;
/// The agent holds the whole store in memory, and this much fits the chart's limit.
const MAX_BYTES: u64 = 96 << 20;
/// A TPM's memory wears out, so between a login's first commit and its end, the ledger follows only this often.
const LEDGER_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Token {
    chip: Chip,
    tpm: ChipIdentity,
    config: TokenConfig,
    /// `None` if it does not exist.
    directory: Option<Directory>,
    /// Else why there is none, unless that is because there never was.
    key: Result<Key, Option<Loss>>,
    pin: Option<Pin>,
    /// What the ledger says, if it knows this store.
    noted: Option<PageNumber>,
    noted_at: Option<Instant>,
    reached: PageNumber,
}

fn pages_of(config: &TokenConfig) -> Result<&Path, TokenError> {
    match &config.interface {
        Interface::Tpm { pages: Some(pages), .. } => Ok(pages),
        _ => Err(TokenError::NoPagesDirectory),
    }
}

/// Makes a key under `pin`. Gives the place of the files that it set aside for that.
pub fn provision(
    chip: &Chip,
    config: &TokenConfig,
    pin: &Pin,
    initiative: Initiative,
) -> Result<Option<PathBuf>, TokenError> {
    let mut token = Token::find(chip, config)?;
    match token.key {
        Ok(_) => return Err(TokenError::has_pin_already()),
        Err(Some(loss)) if initiative == Initiative::Automatic => return Err(TokenError::Lost(loss)),
        Err(_) => {}
    }
    let key = chip.create_key(&token.tpm, pin)?;
    let mut directory =
        token.directory.take().map_or_else(|| Directory::create(pages_of(config)?, &chip.calls), Ok)?;
    // Another process may have made the directory since we looked.
    if token.key == Err(None) && directory.key()?.is_some() {
        return Err(TokenError::has_pin_already());
    }
    directory.make_private();
    let aside = directory.set_aside()?;
    directory.save_key(&key)?;
    // The other way round, an interruption would leave a new store that looks like a lost one.
    chip.note(&key, 0).map(|()| aside)
}

impl Token {
    pub fn find(chip: &Chip, config: &TokenConfig) -> Result<Self, TokenError> {
        let directory = Directory::claim(pages_of(config)?, &chip.calls)?;
        let (tpm, ledger) = (chip.identify()?, chip.ledger()?);
        let serial = tpm.identity().serial;
        let wanted =
            config.selector.wanted_serial().filter(|_| config.selector.serial_check != SerialCheck::IfShown);
        if let Some(wanted) = wanted.filter(|wanted| !wanted.eq_ignore_ascii_case(&serial)) {
            return Err(TokenError::NoMatch {
                wanted: format!("serial {wanted:?}"),
                seen: format!("a TPM with serial {serial:?}"),
            });
        }
        let saved = directory.as_ref().map(Directory::key).transpose()?.flatten();
        let noted = saved.iter().flatten().find_map(|key| ledger.pages_reached(key));
        let is_emptied =
            noted > Some(0) && directory.as_ref().is_some_and(|directory| directory.labels.is_empty());
        let key = match saved {
            None => Err((!ledger.is_empty()).then_some(Loss::DirectoryMissing)),
            Some(Err(loss)) => Err(Some(loss)),
            Some(Ok(key)) => match key.misfit(&tpm).or(is_emptied.then_some(Loss::DirectoryMissing)) {
                None => Ok(key),
                loss => Err(loss),
            },
        };
        let (chip, config, reached) = (chip.clone(), config.clone(), noted.unwrap_or(0));
        Ok(Self { chip, tpm, config, directory, key, pin: None, noted, noted_at: None, reached })
    }

    fn key(&self) -> Result<&Key, TokenError> {
        self.key.as_ref().map_err(|loss| loss.map_or(TokenError::Uninitialized, TokenError::Lost))
    }

    fn directory(&mut self) -> Result<&mut Directory, TokenError> {
        self.directory.as_mut().ok_or(TokenError::LoggedOut)
    }

    fn note(&mut self) -> Result<(), TokenError> {
        if self.noted != Some(self.reached) {
            self.chip.note(self.key()?, self.reached)?;
            self.noted = Some(self.reached);
        }
        Ok(())
    }

    /// The commit stands whatever becomes of this, and the next probe finds a TPM that has gone.
    fn note_if_due(&mut self) {
        if self.noted < Some(self.reached) && self.noted_at.is_none_or(|at| at.elapsed() >= LEDGER_INTERVAL) {
            self.noted_at = Some(Instant::now());
            if let Err(error) = self.note() {
                tracing::warn!("cannot note the last commit in the TPM: {error}");
            }
        }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        // A TPM that was cleared must not learn of a store that it cannot read.
        let is_behind = self.noted.is_some_and(|noted| noted < self.reached);
        if is_behind
            && self
                .key()
                .is_ok_and(|key| self.chip.ledger().is_ok_and(|now| now.pages_reached(key).is_some()))
        {
            self.noted_at = None;
            self.note_if_due();
        }
    }
}

impl hardware::Token for Token {
    fn description(&self) -> Description {
        let label = self.key.as_ref().map(|key| hex::encode(key.id())).unwrap_or_default();
        Description {
            identity: Identity { label, ..self.tpm.identity() },
            firmware: self.tpm.firmware.clone(),
            profile: TPM_PROFILE,
            tries: Tries { has_pin: self.key.is_ok(), ..Tries::default() },
            loss: self.key.as_ref().err().copied().flatten(),
        }
    }

    fn settings(&self) -> Settings {
        let overrides = self.config.overrides;
        let page_size = overrides.page_size.unwrap_or(PAGE_SIZE);
        // The list of live pages must always fit one page.
        let objects = overrides.objects.unwrap_or(u64::MAX).min(page_size as u64 / 4);
        let budget = Budget {
            limit: Space { objects, bytes: overrides.bytes.unwrap_or(MAX_BYTES) },
            spare: Space::default(),
            page_size,
            table_size: None,
            has_ballast: false,
        };
        // Without it the pages would be plain files, and the TPM would guard nothing.
        Settings { budget, encryption: Encryption::Required }
    }

    fn pin(&self) -> Option<&Pin> {
        self.pin.as_ref()
    }

    fn log_in(&mut self, pin: &Pin, _: FinalTry) -> Result<(), TokenError> {
        let point = orphan_point()
            .map_err(|error| TokenError::Call { function: "getrandom", code: error.to_string() })?;
        self.chip.agree(self.key()?, pin, &point)?;
        self.pin = Some(pin.clone());
        self.note()?;
        self.reconnect()
    }

    fn change_pin(&mut self, new: &Pin) -> Result<(), TokenError> {
        check_strength(new).map_err(TokenError::PinForm)?;
        let key = self.chip.with_pin(self.key()?, self.pin.as_ref().ok_or(TokenError::LoggedOut)?, new)?;
        self.directory()?.save_key(&key)?;
        (self.key, self.pin) = (Ok(key), Some(new.clone()));
        Ok(())
    }

    fn check_present(&mut self) -> Result<(), TokenError> {
        self.directory()?.check(true)?;
        // Clearing a TPM deletes the ledger too.
        match self.chip.ledger()?.pages_reached(self.key()?) {
            None if self.noted.is_some() => Err(TokenError::Changed),
            _ => Ok(()),
        }
    }

    fn random(&self, length: usize) -> Result<Value, TokenError> {
        self.chip.random(length)
    }

    fn origin(&self, token_id: TokenId, writer: Writer) -> Origin {
        let place = match writer {
            Writer::Agent => self.config.selector.serial.clone(),
            Writer::OfflineTool => machine_id(),
        };
        let stamp =
            self.directory.as_ref().map_or_else(CreationStamp::default, |directory| directory.stamp.clone());
        stamp.origin(token_id, writer, &self.tpm.parent, place)
    }
}

impl Pages for Token {
    fn listing(&self) -> Listing {
        let labels = self.directory.iter().flat_map(|directory| &directory.labels).cloned().collect();
        Listing { labels, ..Listing::default() }
    }

    fn read(&mut self, label: &str) -> Result<Vec<Option<Value>>, TokenError> {
        let directory = self.directory()?;
        directory.labels.contains(label).then(|| directory.read(label)).into_iter().collect()
    }

    fn create(&mut self, label: &str, value: &Value) -> Result<(), TokenError> {
        self.directory()?.write(label, value)
    }

    fn destroy(&mut self, label: &str) -> Result<bool, TokenError> {
        self.directory()?.remove(label).map(|()| true)
    }

    fn settle(&mut self, _: &[(String, Value)]) -> Result<Option<Listing>, TokenError> {
        self.directory()?.flush().map(|()| None)
    }

    fn reconnect(&mut self) -> Result<(), TokenError> {
        let directory = self.directory()?;
        // A process that was killed may have left files that are not durable yet.
        directory.flush()?;
        directory.list()
    }

    fn probe(&mut self) -> Result<(), TokenError> {
        hardware::Token::check_present(self)?;
        self.note_if_due();
        Ok(())
    }

    /// The key to the pages is in memory, so a write does not wait for the TPM.
    fn probe_for_write(&mut self) -> Result<(), TokenError> {
        self.directory()?.check(false)
    }

    fn pages_reached(&self) -> PageNumber {
        self.reached
    }

    fn note_commit(&mut self, next: PageNumber) {
        self.reached = next;
        self.note_if_due();
    }
}

impl KeyHolder for Token {
    /// The key holds the PIN, so `provision` has made it.
    fn generate_key(&mut self) -> Result<(), TokenError> {
        self.key().map(drop)
    }

    fn agree(&mut self, point: &Point) -> Result<Vec<Result<Value, TokenError>>, TokenError> {
        Ok(vec![Ok(self.chip.agree(self.key()?, self.pin.as_ref().ok_or(TokenError::LoggedOut)?, point)?)])
    }

    fn discard_key(&mut self) -> Result<(), TokenError> {
        Ok(())
    }
}
