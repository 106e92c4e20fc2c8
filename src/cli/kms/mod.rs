//! `hsm-operator kms`: the KMS v2 plugin, and the care of its keyring.

mod members;
mod status;

use std::path::{Path, PathBuf};

use hsm_agent::{Driver, hardware::FinalTry};
use hsm_kms::{Access, KmsError, OpenKeyring, file};
use hsm_supervisor::{Outcome, describe};

use super::{pin, process, token_flags};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    node: Node,
}

/// This machine's keyring and token.
#[derive(clap::Args)]
struct Node {
    /// The keyring's file (required)
    #[arg(long, global = true, value_name = "FILE", env = "HSM_KMS_KEYRING")]
    keyring: Option<PathBuf>,
    /// This machine's name among the members [default: its host name]
    #[arg(long, global = true)]
    name: Option<String>,
    #[command(flatten)]
    token: token_flags::Flags,
    #[command(flatten)]
    pin: pin::Flags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Make a keyring, with this machine's token as its member; it never replaces one
    Init(members::Init),
    /// Serve the API server; without the token, wait for it
    Serve(Serve),
    /// Make this machine a member: ask here, and approve on a member
    AddMember(members::Add),
    /// Wrap the keys to a member no longer
    RemoveMember(members::Remove),
    /// Make a new key, or confirm that this machine has it; it encrypts once every member has
    Rotate(Rotate),
    /// Make this machine a member with the recovery key, from the keyring or from a snapshot of etcd alone
    Recover(members::Recover),
    /// Show the members and the keys; with a token's flags, check that it opens them
    Status(status::Status),
}

#[derive(clap::Args)]
struct Serve {
    /// The Unix socket that the EncryptionConfiguration names
    #[arg(long, value_name = "PATH", value_parser = socket_path)]
    socket: PathBuf,
}

#[derive(clap::Args)]
struct Rotate {
    /// Do not wait for this member, whose API server is down and gets the keyring before it starts; repeatable
    #[arg(long, value_name = "MEMBER")]
    without: Vec<String>,
    /// Replace the recovery keys with this age public key; repeatable
    #[arg(long, value_name = "AGE_KEY")]
    recovery_recipient: Vec<String>,
}

fn socket_path(text: &str) -> Result<PathBuf, &'static str> {
    match text.strip_prefix("unix://").unwrap_or(text) {
        name if name.trim_start_matches('/').starts_with('@') => {
            Err("every user can reach an abstract socket; give a path")
        }
        path => Ok(path.into()),
    }
}

impl Node {
    fn path(&self) -> Outcome<PathBuf> {
        Ok(self.keyring.clone().ok_or("name the keyring's file with --keyring")?)
    }

    /// With `chooses_pin`, a TPM's key is about to be made under the PIN.
    fn access(self, chooses_pin: bool) -> Outcome<Access> {
        let (state_directory, pin) = (file::directory_of(&self.path()?).into(), self.pin);
        let driver = Driver::new(self.token.apply()?);
        let is_new = chooses_pin && driver.tpm().is_some();
        Ok(Access {
            driver,
            name: self.name,
            final_try: pin.final_try(),
            retry_pin: pin.retry_pin,
            read_pin: Box::new(move || {
                if is_new { pin.read_new() } else { pin.read() }.map_err(|error| describe(&*error))
            }),
            state_directory,
            rejected: Default::default(),
        })
    }
}

fn save(path: &Path, open: OpenKeyring) -> Outcome {
    let keyring = open.close()?;
    file::write(path, &keyring)?;
    let awaited = keyring.awaited().join(", ");
    if !awaited.is_empty() {
        println!(
            "A new key waits for {awaited}. Copy the keyring to each in turn, and run `kms rotate` there."
        );
    } else if keyring.members.len() > 1 {
        println!("Copy the keyring to every other member.");
    }
    Ok(())
}

impl Serve {
    fn run(self, node: Node) -> Outcome {
        if node.pin.retry_pin || node.pin.final_try() == FinalTry::Spend {
            return Err("a server would spend a try at each start; give --retry-pin or --final-try to `kms status`, once".into());
        }
        if !node.pin.is_given() {
            return Err("give the PIN with --pin-file or HSM_PIN".into());
        }
        let (path, access) = (node.path()?, node.access(false)?);
        process::serve(|shutdown| hsm_kms::run(path, access, self.socket, shutdown))
    }
}

impl Rotate {
    fn run(self, node: Node) -> Outcome {
        let (path, access) = (node.path()?, node.access(false)?);
        let _lock = file::lock(&path)?;
        let keyring = file::read(&path)?;
        let (name, identity) = access.identify(&keyring)?;
        let mut open = keyring.open_as_member(&identity)?;
        if let Err(KmsError::Outdated(served)) = file::read_latest(&path) {
            open.reconcile(file::read(&served)?.open_as_member(&identity)?)?;
        }
        if !self.recovery_recipient.is_empty() {
            open.set_recovery_recipients(self.recovery_recipient)?;
        }
        open.rotate(&[self.without, vec![name]].concat())?;
        let now_encrypts = open.keyring().rotation.is_none().then(|| open.keyring().current.clone());
        save(&path, open)?;
        if let Some(key) = now_encrypts {
            println!(
                "Key {key} now encrypts. Each API server takes it up within a minute or two; then rewrite the Secrets."
            );
        }
        Ok(())
    }
}

pub fn run(Args { verb, node }: Args) -> Outcome {
    match verb {
        Verb::Init(verb) => verb.run(node),
        Verb::Serve(verb) => verb.run(node),
        Verb::AddMember(verb) => verb.run(node),
        Verb::RemoveMember(verb) => verb.run(node),
        Verb::Rotate(verb) => verb.run(node),
        Verb::Recover(verb) => verb.run(node),
        Verb::Status(verb) => verb.run(node),
    }
}
