//! `rotate-pin`, `mirror sync` and `purge`.

use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{self, counted, or_dash, row, table},
    prompt,
};
use hsm_rest::{MirrorRequest, Mirrored, PinChanged, PinRequest, Purged, Text};

#[derive(clap::Args)]
pub struct RotatePin {
    /// The PIN now [default: a prompt, which keeps it out of the process list and the shell's history]
    #[arg(long, value_name = "PIN", allow_hyphen_values = true)]
    old_pin: Option<String>,
    /// The new PIN [default: a prompt]
    #[arg(long, value_name = "PIN", allow_hyphen_values = true)]
    new_pin: Option<String>,
    /// Check the old PIN, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
}

impl RotatePin {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let given = |pin: Option<String>| pin.map(|pin| Ok(hsm_proto::Value::new(pin)));
        let old = given(self.old_pin).unwrap_or_else(|| prompt::hidden("Current PIN: "))?;
        let new = given(self.new_pin).unwrap_or_else(|| {
            let pin = prompt::hidden("New PIN: ")?;
            let same = pin == prompt::hidden("New PIN again: ")?;
            if same {
                Ok(pin)
            } else {
                Err(Error::stopped("the two new PINs differ, so nothing was changed"))
            }
        })?;
        if !self.dry_run && !self.force {
            prompt::confirm("Change the PIN of every token?")?;
        }
        let request = PinRequest { old_pin: Text(old), new_pin: Text(new), dry_run: self.dry_run };
        let changed: PinChanged = client.post(&["hsm", "change-pin"], &request).await?;
        output::warn(&changed.errors);
        client.options.output.print(&changed, || changed.message.clone())
    }
}

#[derive(clap::Subcommand)]
pub enum Mirror {
    /// Retry failing mirrors now, and show how each token stands
    Sync {
        /// Read every token again first, to find damage
        #[arg(long)]
        force: bool,
    },
}

impl Mirror {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let Self::Sync { force } = self;
        let mirrored: Mirrored = client.post(&["hsm", "mirror", "sync"], &MirrorRequest { force }).await?;
        let rows = mirrored.tokens.iter().map(|token| {
            let in_sync = token.in_sync.map(|in_sync| if in_sync { "yes" } else { "no" });
            row![
                token.serial,
                token.state,
                or_dash(token.secrets),
                or_dash(in_sync),
                token.message.as_deref().unwrap_or_default()
            ]
        });
        let rows = [row!["TOKEN", "STATUS", "SECRETS", "IN SYNC", "NOTES"]].into_iter().chain(rows);
        client.options.output.print(&mirrored, || format!("{}\n{}", table(rows), mirrored.message))
    }
}

pub async fn purge(client: &Client<'_>) -> Result {
    let purged: Purged = client.post(&["hsm", "purge"], &()).await?;
    client.options.output.print(&purged, || format!("Freed {}.", counted(purged.tombstones, "tombstone")))
}
