//! The verbs for the token as a whole.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use hsm_agent::{hardware::Initiative, store::MigrationRequest};
use hsm_proto::{Pin, StoreId, random_bytes};
use hsm_supervisor::Outcome;

use super::{
    pin, print_lines,
    session::{Access, Session},
};

#[derive(clap::Args)]
pub struct Init {
    /// Read the SO PIN, which unblocks a locked token, from this file [default: HSM_SO_PIN, else one is made and printed]
    #[arg(long, value_name = "FILE")]
    so_pin_file: Option<PathBuf>,
}

impl Init {
    pub fn run(self, access: &Access) -> Outcome {
        let pin = access.pin.read_new()?;
        let given = pin::given(self.so_pin_file.as_deref(), "HSM_SO_PIN")?;
        let made = Pin::new(format!("{:016x}", u64::from_be_bytes(random_bytes()?)));
        // Shown first: a token must never have an SO PIN that no one has seen.
        let announce = |so_pin: &Pin| match given {
            Some(_) => Ok(()),
            None => io::stdout().write_all(
                &[b"SO PIN (keep it: only it can unblock the token): ", so_pin.expose(), b"\n"].concat(),
            ),
        };
        let pins = (&pin, given.as_ref().unwrap_or(&made));
        let initiative = if given.is_some() { Initiative::Person } else { Initiative::PersonWithoutSoPin };
        if let Some(remark) = access.driver.provision(pins, initiative, announce)? {
            eprintln!("Note: {remark}");
        }
        Ok(print_lines(["token initialised"])?)
    }
}

#[derive(clap::Args)]
pub struct Check {
    /// Give up the damaged pages: what they held then counts as absent, no longer as unknown
    #[arg(long)]
    accept_loss: bool,
}

impl Check {
    pub fn run(self, access: &Access) -> Outcome {
        let Session { mut token, mut store } = access.open_as_it_is()?;
        if let Some(token_id) = store.token_id().filter(|_| self.accept_loss) {
            store.accept_damage(&mut *token, token_id)?;
        }
        let report = store.check(&mut *token)?;
        let usage = store.usage();
        let token = token.description();
        let pages = match (store.token_id(), store.is_encrypted()) {
            (None, _) => "none; the first write sets the token up".into(),
            (_, encrypted) => format!(
                "{}, {}encrypted, {} damaged",
                report.pages,
                if encrypted { "" } else { "not " },
                usage.damaged_pages
            ),
        };
        let facts = [
            (
                "Token",
                format!(
                    "{:?}, serial {:?}, profile {}",
                    token.identity.label,
                    token.identity.best_serial(),
                    token.profile
                ),
            ),
            ("Secrets", format!("{}, of which {} in the old layout", report.secrets, report.old_layout)),
            ("Tombstones", report.tombstones.to_string()),
            ("Pages", pages),
            (
                "Objects",
                format!(
                    "{} used, {} free, {} undeletable",
                    usage.used_objects,
                    usage.free_objects(),
                    usage.undeletable_objects
                ),
            ),
            ("Bytes", format!("{} used, {} free", usage.used_bytes, usage.free_bytes())),
        ];
        let problems = report.problems.iter().map(|problem| ("Problem", problem.clone()));
        print_lines(
            facts.into_iter().chain(problems).map(|(name, fact)| format!("{:12}{fact}", format!("{name}:"))),
        )?;
        match report.problems.len() {
            0 => Ok(()),
            1 => Err("the token has a problem".into()),
            count => Err(format!("the token has {count} problems").into()),
        }
    }
}

#[derive(clap::Args)]
pub struct Migrate {
    /// Say what would be converted, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Also convert, and remove, objects that the Go operator did not write
    #[arg(long)]
    adopt: bool,
}

impl Migrate {
    pub fn run(self, access: &Access) -> Outcome {
        let Session { mut token, mut store } = access.open()?;
        let request =
            MigrationRequest { dry_run: self.dry_run, adopt: self.adopt, store_id: StoreId::random()? };
        let migration = store.migrate(&mut *token, request)?;
        let done = if self.dry_run { "would be migrated" } else { "migrated" };
        print_lines(migration.migrated.iter().map(|path| format!("{path} {done}")))?;
        print_lines(migration.skipped.iter().map(|(path, why)| format!("{path} skipped: {why}")))?;
        match (migration.migrated.len(), migration.without_room) {
            (0, 0) if migration.skipped.is_empty() => Ok(print_lines(["nothing to migrate"])?),
            (_, 0) => Ok(()),
            (_, count) => Err(format!(
                "the token has no room to convert {count} of its secrets; they are still read in place"
            )
            .into()),
        }
    }
}
