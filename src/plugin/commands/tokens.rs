//! `devices VERB SERIAL`: through the agent, what `hsm-operator token` does offline.

use std::path::PathBuf;

use indicatif::HumanBytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{counted, or_dash, row, table},
    prompt,
};
use hsm_rest::{
    ApproveRequest, Approved, CheckRequest, Checked, Done, MigrateRequest, Migrated, Text, UnlockRequest,
};
use hsm_secrets::import::read_file;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Admit a token: it gets the PIN and copies of the secrets
    Approve {
        serial: String,
        /// If it holds another store's secrets, merge them in; of two differing values the other is kept too
        #[arg(long)]
        merge: bool,
    },
    /// Retire a token, and accept the loss of what only it held
    Forget {
        serial: String,
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
    /// Give a blank token the pool's PIN and a new SO PIN; any other token is refused
    Init { serial: String },
    /// Read the whole token again, and report what is wrong
    Check {
        serial: String,
        /// Give up on damaged pages, and on the secrets that only they held
        #[arg(long)]
        accept_loss: bool,
    },
    /// Move what the Go operator wrote into encrypted pages, which it cannot read
    Migrate {
        serial: String,
        /// Say what would move, and write nothing
        #[arg(long)]
        dry_run: bool,
        /// Also convert, and remove, objects that the Go operator did not write
        #[arg(long)]
        adopt: bool,
    },
    /// Try a PIN on a token, even one that it has rejected before
    Unlock {
        serial: String,
        /// A file with this token's PIN, - for standard input [default: the pool's PIN]
        #[arg(long, value_name = "FILE")]
        pin_file: Option<PathBuf>,
        /// Allow the try that locks the token if the PIN is wrong
        #[arg(long)]
        final_try: bool,
    },
}

async fn ask<T: DeserializeOwned>(
    client: &Client<'_>,
    serial: &str,
    verb: &str,
    body: &impl Serialize,
) -> Result<T> {
    client.post(&["hsm", "tokens", serial, verb], body).await
}

impl Verb {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let done: Done = match self {
            Self::Approve { serial, merge } => return approve(client, &serial, merge).await,
            Self::Check { serial, accept_loss } => return check(client, &serial, accept_loss).await,
            Self::Migrate { serial, dry_run, adopt } => {
                return migrate(client, &serial, MigrateRequest { dry_run, adopt }).await;
            }
            Self::Forget { serial, force } => {
                if !force {
                    prompt::confirm_by_name(
                        "The store will go on without what only this token holds.",
                        &serial,
                    )?;
                }
                ask(client, &serial, "forget", &()).await?
            }
            Self::Init { serial } => ask(client, &serial, "init", &()).await?,
            Self::Unlock { serial, pin_file, final_try } => {
                let read = |file: PathBuf| {
                    let pin = hsm_secrets::pin::read(read_file(&file)?.expose());
                    let pin = pin.map_err(|cause| Error::stopped(format!("{}: {cause}", file.display())))?;
                    Ok::<_, Error>(Text(hsm_proto::Value::new(pin.expose())))
                };
                let pin = pin_file.map(read).transpose()?;
                ask(client, &serial, "unlock", &UnlockRequest { pin, final_try }).await?
            }
        };
        client.options.output.print(&done, || done.message.clone())
    }
}

async fn approve(client: &Client<'_>, serial: &str, merge: bool) -> Result {
    let approved: Approved = ask(client, serial, "approve", &ApproveRequest { merge }).await?;
    let Approved { device, token, foreign_entries, serials } = &approved;
    let message = token.message.as_deref().unwrap_or_default();
    if foreign_entries.is_some() {
        return Err(Error::stopped(format!("token {serial} has not joined: {message}")));
    }
    client.options.output.print(&approved, || {
        let state = &token.state;
        let separator = if message.is_empty() { "." } else { ": " };
        format!(
            "Token {serial} is approved, and is {state}{separator}{message}\n\
             To record this in Git, put this in the spec of HSMDevice {device}:\n  serials: {serials:?}"
        )
    })
}

async fn check(client: &Client<'_>, serial: &str, accept_loss: bool) -> Result {
    let checked: Checked = ask(client, serial, "check", &CheckRequest { accept_loss }).await?;
    client.options.output.print(&checked, || {
        let figures = [
            row!["Secrets:", checked.secrets],
            row!["In the old layout:", checked.old_layout],
            row!["Tombstones:", checked.tombstones],
            row!["Pages:", checked.pages],
            row!["Used:", HumanBytes(checked.used_bytes)],
            row!["Free:", or_dash(checked.free_bytes.map(HumanBytes))],
        ];
        table(figures.into_iter().chain(checked.problems.iter().map(|problem| row!["Problem:", problem])))
    })?;
    match checked.problems.len() {
        0 => Ok(()),
        count => Err(Error::stopped(format!("token {serial} has {}", counted(count, "problem")))),
    }
}

async fn migrate(client: &Client<'_>, serial: &str, request: MigrateRequest) -> Result {
    let report: Migrated = ask(client, serial, "migrate", &request).await?;
    let would = if request.dry_run { "would be " } else { "" };
    client.options.output.print(&report, || {
        let settled = report.settled.iter().map(|settled| {
            let path = &settled.path;
            let winner = &settled.winner;
            let kept = settled.kept.join(", ");
            format!("{path} {would}settled for the value on {winner}; the others {would}kept at {kept}\n")
        });
        let migrated = report.migrated.iter().map(|path| format!("{path} {would}migrated\n"));
        let skipped = report.skipped.iter().map(|(path, cause)| format!("{path} skipped: {cause}\n"));
        let total = format!(
            "{} {would}migrated, {} skipped.",
            counted(report.migrated.len(), "secret"),
            report.skipped.len()
        );
        settled.chain(migrated).chain(skipped).chain([total]).collect()
    })
}
