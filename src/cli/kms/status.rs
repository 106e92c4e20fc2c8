//! `kms status`.

use std::path::PathBuf;

use hsm_kms::{Keyring, file};
use hsm_supervisor::{Outcome, describe};

use super::{Node, socket_path};

#[derive(clap::Args)]
pub struct Status {
    /// Also ask the plugin on this socket, and fail unless it serves; the keyring may then be left out
    #[arg(long, value_name = "PATH", value_parser = socket_path)]
    socket: Option<PathBuf>,
}

fn show(name: &str, fact: impl std::fmt::Display) {
    println!("{:11}{}", format!("{name}:"), fact.to_string().replace(char::is_control, " "));
}

fn show_keyring(keyring: &Keyring) {
    show("Revision", keyring.revision);
    for member in &keyring.members {
        let kind = if member.tpm_key.is_some() { "TPM" } else { "token" };
        show("Member", format!("{}, {kind} {}", member.name, member.serial));
    }
    keyring.joining.iter().for_each(|member| show("Joining", &member.name));
    keyring.recovery_recipients.iter().for_each(|recipient| show("Recovery", recipient));
    for key in &keyring.keys {
        let state = match &keyring.rotation {
            _ if key.id == keyring.current => "encrypts".into(),
            Some(rotation) if rotation.key == key.id => match &keyring.awaited()[..] {
                [] => "waits for `kms rotate`".into(),
                awaited => format!("waits for `kms rotate` on {}", awaited.join(", ")),
            },
            _ => "only decrypts".into(),
        };
        show("Key", format!("{}, of {}, {state}", key.id, key.created_at));
    }
}

impl Status {
    pub fn run(self, node: Node) -> Outcome {
        let mut keyring = None;
        if node.keyring.is_some() || self.socket.is_none() {
            let keyring = keyring.insert(file::read_latest(&node.path()?)?);
            show_keyring(keyring);
            if node.token.names_a_token() {
                let (name, identity) = node.access(false)?.identify(keyring)?;
                keyring.open_as_member(&identity)?;
                show("Token", format!("opens it, as {name}"));
            }
        }
        let Some(socket) = self.socket else { return Ok(()) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime.block_on(hsm_kms::ask(&socket));
        let plugin = answer
            .map_err(|error| format!("no plugin answers on {}: {}", socket.display(), describe(&*error)))?;
        if plugin.healthz != "ok" {
            return Err(format!("the plugin is waiting: {}", plugin.healthz).into());
        }
        show("Plugin", format!("encrypts with {}", plugin.key_id));
        match keyring.is_none_or(|keyring| keyring.current == plugin.key_id) {
            true => Ok(()),
            false => {
                Err("the plugin has not taken up this keyring; try again in a second, then see its log"
                    .into())
            }
        }
    }
}
