//! `cp` and `mv`.

use hsm_proto::{Content, SecretPath};
use hsm_rest::{Deleted, SecretDescription, Written};
use hsm_secrets::edit::KeyEdit;
use http::{Method, header};
use serde_json::json;

use super::{changes::content_of, write::body};
use crate::plugin::{
    client::Client,
    error::{Error, Result},
    output::{self, counted},
};

#[derive(clap::Args)]
pub struct Copy {
    /// The secret's path
    name: String,
    /// The new path
    to: String,
    /// Replace a secret at the new path; for mv, also go on if a Secret or a push depends on the old one
    #[arg(long)]
    force: bool,
}

impl Copy {
    pub async fn copy(self, client: &Client<'_>) -> Result {
        let (from, to) = self.paths(client)?;
        let (_, written) = self.write_copy(client, &from, &to).await?;
        client
            .options
            .output
            .print(&written, || format!("Copied {from} to {to}: {}.", counted(written.keys, "key")))
    }

    /// The copy is written first, so whatever fails, the values are at one of the paths at least.
    pub async fn rename(self, client: &Client<'_>) -> Result {
        let (from, to) = self.paths(client)?;
        let old = client.describe(&from).await?;
        if !self.force {
            refuse_if_needed(&old)?;
        }
        let (version, written) = self.write_copy(client, &from, &to).await?;
        let delete = client.secret(Method::DELETE, &from).header(header::IF_MATCH, format!("\"{version}\""));
        let deleted: Deleted = client.send(delete).await.map_err(|error| {
            let cause = if error.has_code("precondition_failed") {
                "it changed meanwhile".into()
            } else {
                error.to_string()
            };
            Error::stopped(format!(
                "{to} was written, but {from} was not deleted: {cause}. Run this again with --force"
            ))
        })?;
        output::warn(&deleted.warnings);
        let users = &old.item.used_by;
        client.options.output.print(&json!({"from": from, "to": written, "usedBy": users}), || {
            let list = String::from_iter(users.iter().map(|user| format!("\n  {user}")));
            let advice = format!("\nThese HSMSecrets still read the old path; point them to {to}:{list}");
            format!(
                "Moved {from} to {to}. Its history stays at the old path.{}",
                if users.is_empty() { "" } else { &advice }
            )
        })
    }

    fn paths(&self, client: &Client) -> Result<(SecretPath, SecretPath)> {
        match (client.options.path(&self.name)?, client.options.path(&self.to)?) {
            (from, to) if from == to => Err(Error::stopped("the two paths are the same")),
            paths => Ok(paths),
        }
    }

    /// Also gives the version that was copied.
    async fn write_copy(
        &self,
        client: &Client<'_>,
        from: &SecretPath,
        to: &SecretPath,
    ) -> Result<(String, Written)> {
        let secret = client.read(from).await?.ok_or_else(|| Error::no_secret(from))?;
        let version = secret.checksum.clone();
        let Content { data, metadata, .. } = content_of(secret)?;
        let mut write = body(&KeyEdit { set: data, ..KeyEdit::default() });
        (write.metadata, write.allow_ciphertext, write.spare_pushed_keys) =
            (Some((&metadata).into()), true, true);
        let request = client.secret(Method::PUT, to).json(&write);
        let request = if self.force { request } else { request.header(header::IF_NONE_MATCH, "*") };
        match client.send::<Written>(request).await {
            Err(error) if error.has_code("precondition_failed") => {
                Err(Error::stopped(format!("there is a secret {to} already; --force replaces it")))
            }
            other => {
                other.inspect(|written| output::warn(&written.warnings)).map(|written| (version, written))
            }
        }
    }
}

fn refuse_if_needed(old: &SecretDescription) -> Result {
    let path = &old.item.path;
    if !old.deletion_reaches.is_empty() {
        return Err(Error::stopped(format!(
            "the Secrets of {} would lose their keys, as they have deletionPolicy: Delete. Use `cp`, point them to the \
             new path, and then delete {path}; or give --force",
            old.deletion_reaches.join(", ")
        )));
    }
    old.owners.values().next().map_or(Ok(()), |push| {
        Err(Error::stopped(format!(
            "HSMPushSecret {push} has written to {path}, and would not follow. Use `cp` and change its destination; \
             or, if it is gone, give --force"
        )))
    })
}
