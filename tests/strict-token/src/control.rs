//! The test's side: makes a token, injects faults and looks at what is really stored.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use crate::card::{Card, DataObject, Descriptor};
use crate::counts::CountFile;
use crate::faults::Trigger;
use crate::files::{Directory, FAULTS, SETUP, WRONG_PINS};
use crate::profile::Setup;
use crate::{Call, Counts, Effect, Faults, Limits, Profile};

/// The built module. Cargo puts it beside the test executables of every crate that depends on this one.
pub fn module_path() -> io::Result<PathBuf> {
    let executable = std::env::current_exe()?;
    let near = executable
        .ancestors()
        .skip(1)
        .take(2)
        .flat_map(|directory| [directory.join("deps"), directory.into()]);
    let mut candidates = near.map(|directory| directory.join("libstrict_token.so"));
    candidates.find(|path| path.exists()).ok_or_else(|| {
        io::Error::other("libstrict_token.so is not built: add strict-token to dev-dependencies")
    })
}

/// A token directory: what SoftHSM calls `directories.tokendir`.
#[derive(Clone, Debug)]
pub struct StrictToken {
    directory: Directory,
}

impl StrictToken {
    /// Makes a token whose PINs are [`Profile::PIN`] and [`Profile::SO_PIN`].
    pub fn create(directory: impl Into<PathBuf>, profile: Profile, label: &str) -> io::Result<Self> {
        let directory = directory.into();
        fs::create_dir_all(&directory)?;
        let token = Self::attach(directory, profile)?;
        let output = Command::new("softhsm2-util")
            .args([
                "--init-token",
                "--free",
                "--label",
                label,
                "--so-pin",
                Profile::SO_PIN,
                "--pin",
                Profile::PIN,
            ])
            .env("SOFTHSM2_CONF", token.configuration()?)
            .output()?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "softhsm2-util: {}",
                String::from_utf8_lossy(&output.stderr)
            )));
        }
        Ok(token)
    }

    /// Gives a profile to an existing SoftHSM directory. A card starts with no data objects.
    pub fn attach(directory: impl Into<PathBuf>, profile: Profile) -> io::Result<Self> {
        let token = Self::open(directory);
        token.directory.store(SETUP, &Setup { profile, limits: profile.limits() })?;
        Ok(token)
    }

    /// A handle on a directory as it is, such as one that was copied or moved.
    pub fn open(directory: impl Into<PathBuf>) -> Self {
        Self { directory: Directory(directory.into()) }
    }

    /// Writes a file for `SOFTHSM2_CONF` that names this directory, and returns its path.
    pub fn configuration(&self) -> io::Result<PathBuf> {
        let path = self.directory.path("strict.softhsm2.conf");
        let text = format!("directories.tokendir = {}\nlog.level = ERROR\n", self.directory.0.display());
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(&path, text)?;
        }
        Ok(path)
    }

    /// Takes effect at the next `C_Initialize`.
    pub fn set_limits(&self, change: impl FnOnce(&mut Limits)) -> io::Result<()> {
        let mut setup: Setup = self.directory.load(SETUP).unwrap_or_default();
        change(&mut setup.limits);
        self.directory.store(SETUP, &setup)
    }

    pub fn faults(&self) -> Faults {
        self.directory.load(FAULTS).unwrap_or_default()
    }

    /// Takes effect at the next call.
    pub fn set_faults(&self, change: impl FnOnce(&mut Faults)) -> io::Result<()> {
        let mut faults = self.faults();
        change(&mut faults);
        self.directory.store(FAULTS, &faults)
    }

    pub fn remove(&self) -> io::Result<()> {
        self.set_faults(|faults| faults.removed = true)
    }

    /// Plugs the token in. If it was in already, this is a USB reset: sessions and login are gone.
    pub fn replug(&self) -> io::Result<()> {
        self.set_faults(|faults| {
            faults.removed = false;
            faults.insertions += 1;
        })
    }

    /// Logs the card out behind the module's back, as any other program that looks at it does.
    pub fn lose_login(&self) -> io::Result<()> {
        self.set_faults(|faults| faults.logouts += 1)
    }

    /// Arranges `effect` for the `nth` call from now (1 is the next), counting only `call` if one is given.
    pub fn at_call(&self, call: Option<Call>, nth: u64, effect: Effect) -> io::Result<()> {
        let counts = self.counts()?;
        let at = call.map_or(counts.total(), |call| counts.of(call)) + nth;
        self.set_faults(|faults| faults.triggers.push(Trigger { call, at, effect }))
    }

    /// Drops what `at_call` arranged and has not happened yet.
    pub fn disarm(&self) -> io::Result<()> {
        self.set_faults(|faults| faults.triggers.clear())
    }

    pub fn counts(&self) -> io::Result<Counts> {
        Ok(CountFile::open(&self.directory)?.read())
    }

    /// Wrong PINs since the last right one.
    pub fn wrong_pins(&self) -> u32 {
        self.directory.load(WRONG_PINS).unwrap_or(0)
    }

    pub fn set_wrong_pins(&self, count: u32) -> io::Result<()> {
        self.directory.store(WRONG_PINS, &count)
    }

    /// The data objects of a card. Under `Plain` they are in SoftHSM: use PKCS#11.
    pub fn objects(&self) -> Vec<DataObject> {
        let card = Card(&self.directory);
        let object = |(number, descriptor): (usize, Descriptor)| DataObject {
            label: String::from_utf8_lossy(&descriptor.label).into(),
            application: String::from_utf8_lossy(&descriptor.application).into(),
            value: card.value(number).ok(),
        };
        card.list().into_iter().map(object).collect()
    }

    /// The label of the store's first page that is mostly full.
    pub fn full_page(&self) -> Option<String> {
        let is_it = |object: &DataObject| {
            object.label.starts_with("hsmop:page:")
                && object.value.as_ref().is_some_and(|value| value.len() > 1200)
        };
        self.objects().into_iter().filter(is_it).map(|page| page.label).min()
    }

    /// Stores a private object on a card, as another program would, without regard to limits.
    pub fn plant(&self, label: &str, application: &str, value: &[u8]) -> io::Result<()> {
        let card = Card(&self.directory);
        let number = Card::free_number(&card.numbers());
        card.write_value(number, value)?;
        let (label, application) = (label.into(), application.into());
        card.write_descriptor(number, &Descriptor { label, application, private: true })
    }

    /// Changes a stored value, as a power cut during another write can.
    pub fn damage(&self, label: &str, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let (card, number) = self.find(label)?;
        let mut value = card.value(number)?;
        change(&mut value);
        card.write_value(number, &value)
    }

    /// Leaves an object listed, unreadable and undeletable.
    pub fn half_destroy(&self, label: &str) -> io::Result<()> {
        let (card, number) = self.find(label)?;
        card.delete_value(number)
    }

    /// Removes an object without trace, even an undeletable one.
    pub fn erase(&self, label: &str) -> io::Result<()> {
        let (card, number) = self.find(label)?;
        card.delete_descriptor(number)
    }

    fn find(&self, label: &str) -> io::Result<(Card<'_>, usize)> {
        let card = Card(&self.directory);
        let found = card.list().into_iter().find(|(_, descriptor)| descriptor.label == label.as_bytes());
        let (number, _) = found.ok_or_else(|| io::Error::other(format!("no object is labelled {label}")))?;
        Ok((card, number))
    }
}
