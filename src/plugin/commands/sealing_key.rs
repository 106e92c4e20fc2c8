//! `sealing-key`: the keys that open sealed values. Only their public halves are ever shown.

use hsm_rest::{Done, MadeSealingKey, NewSealingKey, RetireRequest, SealingKeyList, SealingRecipient};

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{self, row, table},
};

#[derive(clap::Subcommand)]
pub enum SealingKey {
    /// Make the store's key unless it has one, and print its age recipient
    Create(Copies),
    /// Print the age recipient to seal to; every tenant may
    Recipient,
    /// List the keys, and how many resources need each
    #[command(alias = "ls")]
    List,
    /// Make a new key to seal to; the old ones keep opening values
    Rotate(Copies),
    /// Remove a key that nothing in this cluster needs
    Retire {
        /// Its recipient, as `list` shows it
        #[arg(value_name = "AGE_KEY")]
        recipient: String,
        /// Retire it although it is current or in use
        #[arg(long)]
        force: bool,
        /// Bring a retired key back
        #[arg(long, conflicts_with = "force")]
        undo: bool,
    },
}

#[derive(clap::Args)]
pub struct Copies {
    /// Publish the key although no mirror or backup has it, and risk every value that is sealed to it alone
    #[arg(long)]
    accept_single_copy: bool,
}

pub async fn recipient(client: &Client<'_>) -> Result<SealingRecipient> {
    client.get(&["hsm", "sealing-recipient"]).await
}

impl SealingKey {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let format = client.options.output;
        match self {
            Self::Create(copies) => make(client, false, copies).await,
            Self::Rotate(copies) => make(client, true, copies).await,
            Self::Recipient => {
                let found = recipient(client).await?;
                format.print(&found, || found.recipient.clone())
            }
            Self::List => list(client).await,
            // It goes into a URL, and so into logs.
            Self::Retire { recipient, .. } if !recipient.starts_with("age1") => Err(Error::stopped(
                "give the key's recipient (age1...), as `kubectl hsm sealing-key list` shows it",
            )),
            Self::Retire { recipient, force, undo } => {
                let done: Done = client
                    .post(&["hsm", "sealing-keys", &recipient, "retire"], &RetireRequest { force, undo })
                    .await?;
                format.print(&done, || done.message.clone())
            }
        }
    }
}

async fn make(client: &Client<'_>, rotate: bool, Copies { accept_single_copy }: Copies) -> Result {
    let made: MadeSealingKey =
        client.post(&["hsm", "sealing-keys"], &NewSealingKey { rotate, accept_single_copy }).await?;
    if !made.published {
        return Err(Error::stopped(
            "the key is stored on one token only, so it is not published yet. It will be once a mirror or a backup has it: \
             attach a second token, set spec.backup, or run `kubectl hsm backup`. To go without, add --accept-single-copy",
        ));
    }
    if rotate {
        output::note(
            "The old keys keep opening values; `kubectl hsm seal --reseal FILE` moves a file to this one.",
        );
    } else if !made.created {
        output::note("The store has this key already.");
    }
    client.options.output.print(&made, || made.recipient.clone())
}

async fn list(client: &Client<'_>) -> Result {
    let list: SealingKeyList = client.get(&["hsm", "sealing-keys"]).await?;
    output::warn(&list.warnings);
    let rows = list.keys.iter().map(|key| {
        row![
            key.recipient,
            format!("{:?}", key.state).to_lowercase(),
            key.created_at,
            key.copies,
            key.used_by.len()
        ]
    });
    client.options.output.print(&list, || match list.keys.is_empty() {
        true => "The store has no sealing key; `kubectl hsm sealing-key create` makes one.".into(),
        false => {
            table([row!["RECIPIENT", "STATE", "CREATED", "TOKENS", "NEEDED BY"]].into_iter().chain(rows))
        }
    })
}
