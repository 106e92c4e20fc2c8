//! The verbs that say who can open the keyring.

use std::path::PathBuf;

use hsm_kms::{Keyring, KmsError, OpenKeyring, file, snapshot};
use hsm_secrets::backup::Identities;
use hsm_supervisor::Outcome;

use super::{Node, save};

#[derive(clap::Args)]
pub struct Init {
    /// An age public key that opens the keyring when no member can (required); repeatable
    #[arg(long, value_name = "AGE_KEY")]
    recovery_recipient: Vec<String>,
}

impl Init {
    pub fn run(self, node: Node) -> Outcome {
        let path = node.path()?;
        let mut open = OpenKeyring::new(self.recovery_recipient)?;
        let _lock = file::lock(&path)?;
        file::check_absent(&path)?;
        let member = node.access(true)?.enrol(&[])?;
        let name = member.name.clone();
        open.admit(member);
        save(&path, open)?;
        println!("Made {}, with the member {name}. Keep the recovery key off this cluster.", path.display());
        Ok(())
    }
}

/// With the recovery key if there is one, else with this machine's token.
fn open(keyring: &Keyring, recovery: &Identities, node: Node) -> Outcome<OpenKeyring> {
    if recovery.identity.is_empty() {
        return Ok(keyring.open_as_member(&node.access(false)?.identify(keyring)?.1)?);
    }
    Ok(hsm_kms::with_identities(recovery, |keys| keyring.open_for_recovery(keys))?)
}

#[derive(clap::Args)]
pub struct Add {
    /// On a member: let in the node that printed this code
    #[arg(long, value_name = "CODE")]
    approve: Option<String>,
    #[command(flatten)]
    recovery: Identities,
}

impl Add {
    pub fn run(self, node: Node) -> Outcome {
        let path = node.path()?;
        let _lock = file::lock(&path)?;
        let mut keyring = file::read_latest(&path)?;
        let (code, mut open) = match self.approve {
            Some(code) => (code, open(&keyring, &self.recovery, node)?),
            None => {
                let member = node.access(true)?.enrol(&keyring.members)?;
                if keyring.members.iter().any(|other| other.name == member.name) {
                    return Err(KmsError::IsMember(member.name).into());
                }
                let code = member.code();
                keyring.ask_to_join(member);
                if self.recovery.identity.is_empty() {
                    file::write(&path, &keyring)?;
                    println!(
                        "Copy the keyring to a member, and there run: hsm-operator kms add-member --approve {code}"
                    );
                    return Ok(());
                }
                (code, hsm_kms::with_identities(&self.recovery, |keys| keyring.open_for_recovery(keys))?)
            }
        };
        let name = open.approve(&code)?;
        save(&path, open)?;
        println!("{name} is a member.");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Remove {
    /// Its name, as `kms status` shows it
    member: String,
    #[command(flatten)]
    recovery: Identities,
}

impl Remove {
    pub fn run(self, node: Node) -> Outcome {
        let path = node.path()?;
        let _lock = file::lock(&path)?;
        let mut open = open(&file::read_latest(&path)?, &self.recovery, node)?;
        open.remove_member(&self.member)?;
        save(&path, open)?;
        println!(
            "{} is removed. It still opens earlier copies of the keyring, so rotate, and rewrite the Secrets.",
            self.member
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Recover {
    #[command(flatten)]
    recovery: Identities,
    /// Take in the keys that this snapshot of etcd needs; the keyring need not exist then
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
}

impl Recover {
    pub fn run(self, node: Node) -> Outcome {
        let (path, recovery) = (node.path()?, &self.recovery);
        if recovery.identity.is_empty() {
            return Err("give the file with the recovery key, with --identity".into());
        }
        let _lock = file::lock(&path)?;
        let in_snapshot =
            |file: &PathBuf| hsm_kms::with_identities(recovery, |keys| snapshot::keys_in(file, keys));
        let found = self.snapshot.as_ref().map(in_snapshot).transpose()?;
        let is_new = file::check_absent(&path).is_ok();
        let mut open = match is_new {
            true if found.is_none() => {
                return Err(
                    format!("there is no {}; put a copy there, or give --snapshot", path.display()).into()
                );
            }
            true => OpenKeyring::new(recovery.recipients()?)?,
            false => {
                let keyring = if path.exists() {
                    file::read_latest(&path)
                } else {
                    file::read(&file::served_copy(&path))
                }?;
                hsm_kms::with_identities(recovery, |keys| keyring.open_for_recovery(keys))?
            }
        };
        let member = node.access(true)?.enrol(&open.keyring().members)?;
        let name = member.name.clone();
        open.admit(member);
        // The keyring was older than the snapshot, so its current key has been given up once.
        if open.absorb(found.unwrap_or_default()) > 0 && !is_new {
            open.rotate(std::slice::from_ref(&name))?;
        }
        let others = Vec::from_iter(
            open.keyring().members.iter().map(|other| other.name.clone()).filter(|other| *other != name),
        );
        save(&path, open)?;
        println!("{name} is a member.");
        if !others.is_empty() {
            println!(
                "Run `kms remove-member` for each of these that is gone for good: {}",
                others.join(", ")
            );
        }
        Ok(())
    }
}
