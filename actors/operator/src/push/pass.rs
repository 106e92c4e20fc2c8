//! One pass of an HSMPushSecret: read the token, plan, and write it by compare-and-set.

use std::time::Instant;

use hsm_crds::{HSMDevice, HSMPushSecret, HSMPushSecretStatus, reasons, time};
use hsm_proto::{Content, KeyName, Record, SecretPath, now_millis};
use jiff::Timestamp;
use kube::ResourceExt;

use super::plan::{self, NeedsRandom, Outcome};
use super::{owner_name, wanted};
use crate::access::{self, Growth, Subject, Verb};
use crate::catalog::{Expected, StoreError, Write};
use crate::generator::{Random, SEED_BYTES};
use crate::pool::Pool;
use crate::reconcile::{Failure, Problem, Verdict};
use crate::watch::Key;

/// Pushes that share a path lose races to each other, which is no trouble worth a status.
const MAX_RACES: usize = 8;

/// The verdict, and when a key next rotates, in Unix milliseconds.
pub type Passed = Result<(Verdict, Option<u64>), Failure>;

pub struct Pass<'a> {
    pub pool: &'a Pool,
    pub resource: &'a HSMPushSecret,
    pub device: &'a HSMDevice,
}

impl Pass<'_> {
    fn namespace(&self) -> &str {
        self.resource.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn destination(&self) -> Result<SecretPath, Problem> {
        self.writable(&self.resource.destination_path())
    }

    fn writable(&self, path: &str) -> Result<SecretPath, Problem> {
        let path = path
            .parse()
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("path {path:?}: {error}")))?;
        self.pool.as_namespace(self.namespace(), |subject| {
            access::check(self.device, subject, Verb::Write, &path)
        })?;
        Ok(path)
    }

    /// The path that status says was pushed to before. It is only a hint: access and ownership are checked again.
    fn earlier_destination(&self, status: &HSMPushSecretStatus) -> Option<SecretPath> {
        let here = self.resource.spec.cleans_up() && status.device == self.device.metadata.name;
        let earlier =
            status.path.as_ref().filter(|path| here && **path != self.resource.destination_path())?;
        self.writable(earlier).ok()
    }

    pub async fn push(&self, status: &mut HSMPushSecretStatus) -> Passed {
        let spec = &self.resource.spec;
        let source_namespace =
            spec.push.secret.as_ref().and_then(|source| source.secret_namespace.as_deref());
        access::check_reference(self.namespace(), source_namespace, "push.secret.secretNamespace")
            .map_err(Problem::from)?;
        spec.resync()
            .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("resyncInterval: {error}")))?;
        let path = self.destination()?;
        let may_read = |subject: Subject| access::check(self.device, subject, Verb::Read, &path).is_ok();
        let blind = !self.pool.as_namespace(self.namespace(), may_read);
        for _ in 0..MAX_RACES {
            let record = self.pool.store.read(&path).await?;
            let stored = record.as_ref().and_then(Record::content).cloned().unwrap_or_default();
            let place = (&*self.pool.name, &path);
            let (wanted, problem) =
                wanted::gather(&self.pool.manager, self.resource, place, &stored, blind).await?;
            let outcome = self.plan(&stored, &wanted).await?;
            if outcome.content != stored {
                if !self.replace(&path, record.as_ref(), &outcome.content).await? {
                    continue;
                }
                status.last_push_time = Some(time::to_api(Timestamp::now()));
            }
            if let Some(earlier) = self.earlier_destination(status) {
                self.withdraw(&earlier).await?;
            }
            self.describe(status, &path, &outcome);
            return Ok((problem.map_or_else(|| verdict(&outcome), Verdict::from), outcome.next_rotation));
        }
        Err(StoreError::Changed.into())
    }

    pub async fn clean_up(&self, status: &HSMPushSecretStatus) -> Passed {
        if let Some(earlier) = self.earlier_destination(status) {
            self.withdraw(&earlier).await?;
        }
        match self.destination() {
            Ok(path) => self.withdraw(&path).await?,
            // It never pushed there, so there is nothing to wait for.
            Err(_) if status.path != Some(self.resource.destination_path()) => {}
            Err(problem) => return Err(problem.into()),
        }
        Ok((Verdict::ready(reasons::PUSHED, ""), None))
    }

    async fn withdraw(&self, path: &SecretPath) -> Result<(), Failure> {
        let Some(record) = self.pool.store.read(path).await? else { return Ok(()) };
        let Some(stored) = record.content() else { return Ok(()) };
        let rest = plan::withdraw(stored, &owner_name(self.resource));
        if rest == *stored || self.replace(path, Some(&record), &rest).await? {
            Ok(())
        } else {
            Err(StoreError::Changed.into())
        }
    }

    async fn plan(&self, stored: &Content, wanted: &plan::Wanted) -> Result<Outcome, StoreError> {
        let path = self.resource.destination_path();
        let insists = |owner: &str| {
            let rival = owner.split_once('/').and_then(|(namespace, name)| {
                self.pool.manager.caches.pushes.get(&Key::new(namespace, name))
            });
            rival.is_some_and(|rival| rival.spec.replaces() && rival.destination_path() == path)
        };
        let mut random = None;
        loop {
            match plan::push(stored, wanted, &insists, now_millis(), random.as_mut()) {
                Ok(outcome) => return Ok(outcome),
                Err(NeedsRandom) => {
                    random = Some(Random::mixed_with(&self.pool.store.random(SEED_BYTES).await?)?)
                }
            }
        }
    }

    /// False if the path has changed since `standing` was read.
    async fn replace(
        &self,
        path: &SecretPath,
        standing: Option<&Record>,
        content: &Content,
    ) -> Result<bool, Failure> {
        let (store, limiter) = (&self.pool.store, &self.pool.limiter);
        let expected = standing.map_or(Expected::Absent, |record| Expected::Version(record.version()));
        let (write, added) = if content.data.is_empty() {
            (Write::delete(path.clone(), expected), 0)
        } else {
            content.check().map_err(StoreError::from)?;
            let before = standing
                .and_then(Record::content)
                .map_or(0, |before| path.as_str().len() + before.stored_bytes());
            (
                Write::put(path.clone(), expected, content.clone()),
                (path.as_str().len() + content.stored_bytes()).saturating_sub(before),
            )
        };
        let growth = match path.namespace().filter(|namespace| *namespace == self.namespace()) {
            Some(namespace) => Growth {
                used: store.bytes_under(&format!("ns/{namespace}")),
                added: added as u64,
                capacity: store.capacity(),
            },
            None => Growth::default(),
        };
        let _reservation = limiter
            .admit(self.device, self.namespace(), growth, Instant::now())
            .map_err(|error| Failure::passing(error.into()))?;
        match store.write(write).await {
            Ok(written) => {
                tracing::info!(target: "audit", who = %format_args!("HSMPushSecret {}", owner_name(self.resource)), %path, version = %written.version, "write");
                Ok(true)
            }
            Err(StoreError::Changed) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn describe(&self, status: &mut HSMPushSecretStatus, path: &SecretPath, outcome: &Outcome) {
        (status.device, status.path) = (Some(self.device.name_any()), Some(path.to_string()));
        status.owned_keys =
            plan::keys_of(&outcome.content, &owner_name(self.resource)).map(ToString::to_string).collect();
        status.foreign_keys =
            outcome.blocked.iter().chain(&outcome.coinciding).map(ToString::to_string).collect();
        let due =
            outcome.next_rotation.and_then(|due| Timestamp::from_millisecond(due.try_into().ok()?).ok());
        status.next_rotation_time = due.map(time::to_api);
    }
}

fn verdict(outcome: &Outcome) -> Verdict {
    let list = |keys: &[KeyName]| {
        let describe = |key: &KeyName| match outcome.content.owners.get(key) {
            Some(owner) => format!("{key} (owned by HSMPushSecret {})", owner.name),
            None => key.to_string(),
        };
        keys.iter().take(20).map(describe).collect::<Vec<_>>().join(", ")
    };
    if !outcome.blocked.is_empty() {
        let fix = "updatePolicy: Replace overwrites them, unless their owner has that policy too";
        Problem::new(
            reasons::KEY_CONFLICT,
            format!("someone else put these keys on the token: {}; {fix}", list(&outcome.blocked)),
        )
        .into()
    } else if !outcome.coinciding.is_empty() {
        Verdict::ready(
            reasons::PUSHED,
            format!("these keys hold the same bytes, and are someone else's: {}", list(&outcome.coinciding)),
        )
    } else {
        Verdict::ready(reasons::PUSHED, "")
    }
}
