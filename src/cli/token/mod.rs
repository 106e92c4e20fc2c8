//! `hsm-operator token`: works on a token directly. Results go to stdout, all else to stderr.

mod history;
mod interrupt;
mod last_write;
mod maintain;
mod secrets;
mod session;
mod transfer;

use std::{env, path::PathBuf};

use hsm_supervisor::Outcome;

use self::session::Access;
use super::{pin, token_flags};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    token: token_flags::Flags,
    #[command(flatten)]
    pin: pin::Flags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Give a blank token its PINs; any other token is refused
    Init(maintain::Init),
    /// Print the path of each secret
    List(secrets::List),
    /// Print a secret as JSON, or one value's exact bytes
    Get(secrets::Get),
    /// Store a secret, in place of the keys that it had
    Put(secrets::Put),
    /// Delete a secret
    Delete(secrets::Delete),
    /// List a secret's versions, without their values
    History(history::History),
    /// Write an earlier version's values as a new version; this also undoes a delete
    Rollback(history::Rollback),
    /// Remove a secret's earlier versions for good
    Destroy(history::Destroy),
    /// Store the secrets of a .env, JSON or YAML file, or restore a backup
    Import(transfer::Import),
    /// Write an encrypted backup
    Export(transfer::Export),
    /// Read the whole token, and report its space and any damage
    Check(maintain::Check),
    /// Convert secrets from the Go operator's layout
    Migrate(maintain::Migrate),
}

pub fn run(args: Args) -> Outcome {
    let access = Access { driver: hsm_agent::Driver::new(args.token.apply()?), pin: args.pin };
    match args.verb {
        Verb::Init(verb) => verb.run(&access),
        Verb::List(verb) => verb.run(&access),
        Verb::Get(verb) => verb.run(&access),
        Verb::Put(verb) => verb.run(&access),
        Verb::Delete(verb) => verb.run(&access),
        Verb::History(verb) => verb.run(&access),
        Verb::Rollback(verb) => verb.run(&access),
        Verb::Destroy(verb) => verb.run(&access),
        Verb::Import(verb) => verb.run(&access),
        Verb::Export(verb) => verb.run(&access),
        Verb::Check(verb) => verb.run(&access),
        Verb::Migrate(verb) => verb.run(&access),
    }
}

/// Where the tool keeps what it must know in its next run; `None` for a user without a home.
fn state_directory() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("hsm-operator"))
}

/// A reader that has had enough, such as `head`, is no error.
fn print(bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
    use std::io::{ErrorKind, Write, stdout};
    match stdout().write_all(bytes.as_ref()).and_then(|()| stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

fn print_lines(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> std::io::Result<()> {
    print(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>())
}
