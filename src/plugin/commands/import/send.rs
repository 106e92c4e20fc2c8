//! Sends an import's writes in batches. Those of a batch share a commit, and a commit is slow on a real token.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use hsm_proto::SecretPath;
use hsm_rest::{
    IMPORT_BYTES, IMPORT_SECRETS, ImportItem, ImportRequest, Imported, ImportedPath, SecretWrite,
    WriteResult, Written,
};
use hsm_secrets::edit::KeyEdit;
use http::{StatusCode, header};
use indicatif::ProgressBar;
use serde::Serialize;
use zeroize::Zeroizing;

use super::{CONCURRENT_REQUESTS, Import};
use crate::plugin::{
    client::Client,
    commands::write::{body, method},
    error::{Error, Result},
    output,
};

/// What a request holds beside its items.
const FRAME_BYTES: usize = r#"{"secrets":[]}"#.len();

type Secret = (SecretPath, KeyEdit);
/// With the server's warnings.
type Outcome = Result<(WriteResult, Vec<String>)>;

#[derive(Default, Serialize)]
pub struct Tally {
    pub created: Vec<String>,
    pub updated: Vec<String>,
    pub unchanged: Vec<String>,
    failed: Vec<String>,
    /// The last failure would be that of every other secret too.
    #[serde(skip)]
    is_hopeless: bool,
    #[serde(skip)]
    last_error: String,
    #[serde(skip)]
    warned: BTreeSet<String>,
}

impl Tally {
    fn add(&mut self, path: String, outcome: &Outcome, progress: &ProgressBar) {
        progress.inc(1);
        let warnings = outcome.iter().flat_map(|(_, warnings)| warnings);
        for warning in warnings.filter(|warning| self.warned.insert(warning.to_string())) {
            progress.suspend(|| output::note(format!("Warning: {path}: {warning}")));
        }
        match outcome {
            Ok((WriteResult::Created, _)) => self.created.push(path),
            Ok((WriteResult::Updated, _)) => self.updated.push(path),
            Ok((WriteResult::Unchanged, _)) => self.unchanged.push(path),
            Err(error) if error.has_code("precondition_failed") => self.unchanged.push(path),
            Err(error) => {
                self.is_hopeless |= !concerns_one_secret(error);
                if std::mem::replace(&mut self.last_error, error.to_string()) != self.last_error {
                    progress.suspend(|| output::note(format!("{path}: {error}")));
                }
                self.failed.push(path);
            }
        }
    }
}

impl Import {
    pub(super) async fn write_all(
        &self,
        client: &Client<'_>,
        mut secrets: &[Secret],
        progress: &ProgressBar,
    ) -> Tally {
        let mut tally = Tally::default();
        while !secrets.is_empty() && !tally.is_hopeless {
            let request = self.first_batch(secrets);
            let (batch, rest) = secrets.split_at(request.secrets.len().max(1));
            secrets = rest;
            let replies = match batch.len() {
                1 => Ok(Vec::new()),
                _ => client.post::<Imported>(&["hsm", "import"], &request).await.map(|reply| reply.paths),
            };
            let mut replies = match replies {
                Ok(replies) => replies.into_iter(),
                Err(error) => {
                    let failure = Err(error);
                    batch.iter().for_each(|(path, _)| tally.add(path.to_string(), &failure, progress));
                    break;
                }
            };
            let finish =
                async |(secret, reply): (&Secret, Option<ImportedPath>)| match reply.and_then(settled) {
                    Some(outcome) => (secret.0.to_string(), outcome),
                    None => (secret.0.to_string(), self.write_alone(client, secret).await),
                };
            let outcomes = batch.iter().map(|secret| (secret, replies.next())).map(finish);
            let mut outcomes = std::pin::pin!(stream::iter(outcomes).buffered(CONCURRENT_REQUESTS));
            while let Some((path, outcome)) = outcomes.next().await {
                tally.add(path, &outcome, progress);
            }
        }
        progress.finish_and_clear();
        tally
    }

    /// Empty if the first secret is too large for a batch.
    fn first_batch(&self, secrets: &[Secret]) -> ImportRequest {
        let items = secrets.iter().take(IMPORT_SECRETS).map(|(path, edit)| ImportItem {
            path: path.to_string(),
            replace: edit.replace,
            only_create: self.skip_existing,
            write: self.body(edit),
        });
        let mut bytes = FRAME_BYTES;
        let fits = |item: &ImportItem| {
            bytes += serde_json::to_vec(item).map_or(IMPORT_BYTES, |json| Zeroizing::new(json).len()) + 1;
            bytes <= IMPORT_BYTES
        };
        ImportRequest { secrets: items.take_while(fits).collect() }
    }

    fn body(&self, edit: &KeyEdit) -> SecretWrite {
        SecretWrite { allow_ciphertext: self.reading.allow_ciphertext, ..body(edit) }
    }

    async fn write_alone(&self, client: &Client<'_>, (path, edit): &Secret) -> Outcome {
        let mut request = client.secret(method(edit), path).json(&self.body(edit));
        if self.skip_existing {
            request = request.header(header::IF_NONE_MATCH, "*");
        }
        client.send::<Written>(request).await.map(|written| (written.result, written.warnings))
    }
}

/// `None` for one to send alone: the client then waits out a rate limit, and adds its advice to a refusal.
fn settled(ImportedPath { status, result, warnings, error }: ImportedPath) -> Option<Outcome> {
    match error {
        None => Some(Ok((result?, warnings))),
        Some(error) if error.code == "rate_limited" || error.code == "forbidden" => None,
        Some(error) => {
            let status = StatusCode::from_u16(status).ok()?;
            Some(Err(Error::Refused { status, code: error.code, message: error.message }))
        }
    }
}

fn concerns_one_secret(error: &Error) -> bool {
    matches!(error, Error::Refused { status, .. } if status.is_client_error() && *status != StatusCode::UNAUTHORIZED)
}
