//! One pass of an HSMPushSecret: read the token, plan, and write it by compare-and-set.

use hsm_crds::{HSMDevice, HSMPushSecret, HSMPushSecretStatus, reasons, time};
use hsm_proto::{Content, KeyName, Record, SecretPath, now_millis};
use jiff::Timestamp;
use kube::ResourceExt;

use super::plan::{self, NeedsRandom, Outcome};
use super::{owner_name, wanted};
use crate::access::{self, Verb};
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
        self.pool.may(self.device, self.namespace(), Verb::Write, &path)?;
        Ok(path)
    }

    /// Status says where that was. It is only a hint: access and ownership are checked again.
    async fn leave_earlier_destination(&self, status: &HSMPushSecretStatus) -> Result<(), Failure> {
        let same_store = status.device == self.device.metadata.name;
        let moved = |path: &&String| !same_store || **path != self.resource.destination_path();
        let Some(earlier) = status.path.as_ref().filter(moved).filter(|_| self.resource.spec.cleans_up())
        else {
            return Ok(());
        };
        let why = match self.writable(earlier) {
            Ok(path) if same_store => return self.withdraw(&path).await,
            _ if status.owned_keys.is_empty() => return Ok(()),
            Err(problem) if same_store => problem.message,
            _ => "they are in the store of another HSMDevice".to_owned(),
        };
        let note =
            format!("it has moved, and left the keys {} at {earlier}: {why}", status.owned_keys.join(", "));
        self.pool.manager.events.warning(self.resource, reasons::KEYS_LEFT_BEHIND, &note).await;
        Ok(())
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
        let blind = self.pool.may(self.device, self.namespace(), Verb::Read, &path).is_err();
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
            self.leave_earlier_destination(status).await?;
            self.describe(status, &path, &outcome);
            return Ok((problem.map_or_else(|| verdict(&outcome), Verdict::from), outcome.next_rotation));
        }
        Err(StoreError::Changed.into())
    }

    pub async fn clean_up(&self, status: &HSMPushSecretStatus) -> Passed {
        self.leave_earlier_destination(status).await?;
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
        let expected = standing.map_or(Expected::Absent, |record| Expected::Version(record.version()));
        let content = Some(content).filter(|content| !content.data.is_empty());
        content.map_or(Ok(()), Content::check).map_err(StoreError::from)?;
        let admitted = self.pool.admit(self.device, self.namespace(), path, content);
        let _reservation = admitted.map_err(|error| Failure::passing(error.into()))?;
        match self.pool.store.write(Write::new(path.clone(), expected, content.cloned())).await {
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
