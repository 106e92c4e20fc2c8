//! The actor of one SecretReplica.

mod hub;
mod kubeconfig;
mod source;

use std::convert::Infallible;

use hsm_crds::names::annotations;
use hsm_crds::{CreationPolicy, DeletionPolicy, SecretReplica, SecretReplicaStatus, reasons, time};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use kube::ResourceExt;

use self::hub::Source;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::retry::NoteOutcome;
use crate::shared::secret_writer::{Desired, Owner, Site, Target, Withdrawal};
use crate::shared::{
    driver::{fingerprint, publish},
    problem::{Failure, Problem, Verdict},
    retry::Retries,
    secret_writer::SecretContent,
};
use hsm_supervisor::Subscription;

pub fn child(name: &str, key: Key, cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new(name, move || Replica {
        cluster: cluster.clone(),
        key: key.clone(),
        memory: Memory::default(),
    })
}

struct Replica {
    cluster: Cluster,
    key: Key,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    subscriptions: Vec<Subscription>,
    source: source::Follower,
    target: Target,
    /// The inputs of the last pass, and how it ended.
    last_pass: Option<(u64, Verdict, SecretReplicaStatus)>,
    retries: Retries,
}

impl Worker for Replica {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let cluster = self.cluster.clone();
        let caches = &cluster.caches;
        let mut subscriptions = vec![
            caches.replicas.subscribe(self.key.clone(), cx.waker()),
            caches.own_deployments.subscribe_all(cx.waker()),
        ];
        let resource =
            caches.replicas.get(&self.key).filter(|resource| resource.metadata.deletion_timestamp.is_none());
        let secrets = resource
            .iter()
            .flat_map(|it| [self.copy_key(it), source::local_input(&self.key.namespace, &it.spec.source)]);
        subscriptions.extend(secrets.map(|key| caches.secrets.subscribe(key, cx.waker())));
        self.memory.subscriptions = subscriptions;
        let listed = caches.replicas.is_listed() && caches.own_deployments.is_listed();
        let Some(resource) = resource.filter(|_| listed) else { return Ok(()) };

        let mut status = resource.status.clone().unwrap_or_default();
        let Some(verdict) = Box::pin(self.reconcile(&resource, &mut status, cx)).await else {
            cx.report().healthy("Connecting");
            return Ok(());
        };
        if verdict.reason == reasons::SECRET_CONFLICT {
            // The other resource can go without touching the Secret.
            self.memory.subscriptions.extend([
                caches.replicas.subscribe_all(cx.waker()),
                caches.hsm_secrets.subscribe_all(cx.waker()),
            ]);
        }
        verdict.conclude("SecretReplica", cx);
        verdict.set_in(&mut status.conditions, resource.metadata.generation);
        self.memory
            .retries
            .status
            .note(Box::pin(publish(&cluster, &caches.replicas, &resource, &status)).await, cx);
        Ok(())
    }
}

impl Replica {
    fn copy_key(&self, resource: &SecretReplica) -> Key {
        Key::new(&self.key.namespace, resource.target_name())
    }

    /// The default instance may not know its Deployment's name, so any in its namespace can stand it down.
    fn is_uninstalling(&self) -> bool {
        let settings = &self.cluster.settings;
        self.cluster.caches.own_deployments.list().iter().any(|(key, deployment)| {
            (settings.default_instance || *key.name == settings.instance)
                && deployment
                    .annotations()
                    .get(annotations::UNINSTALLING)
                    .is_some_and(|value| value == "true")
        })
    }

    /// `None` until the hub has answered, so that a restart writes no status.
    async fn reconcile(
        &mut self,
        resource: &SecretReplica,
        status: &mut SecretReplicaStatus,
        cx: &mut Context,
    ) -> Option<Verdict> {
        let (copy, from) = (self.copy_key(resource), &resource.spec.source);
        if self.is_uninstalling() {
            self.memory.source.close(cx);
            return Some(
                Problem::new(
                    reasons::UNINSTALLING,
                    "the operator is being uninstalled; the copy stays as it is",
                )
                .into(),
            );
        }
        if source::local_input(&self.key.namespace, from) == copy {
            return Some(
                Problem::new(
                    reasons::INVALID_SPEC,
                    "the copy would replace its own source or kubeconfig; set target.name",
                )
                .into(),
            );
        }
        let (content, withheld) =
            match self.memory.source.look(&self.cluster, &self.key.namespace, from, cx).await {
                Ok(Source::Unheard) => return None,
                Ok(Source::Failing(problem)) => return Some(problem.into()),
                Ok(Source::Present(content)) => (Some(content), None),
                Ok(Source::Gone) => (None, None),
                Ok(Source::Withheld(uid)) => (None, uid),
                Err(failure) => {
                    self.memory.retries.work.after(Some(&failure), cx);
                    return Some(failure.problem.into());
                }
            };
        let revision = content.as_ref().map(|content| (&content.meta.uid, &content.meta.resource_version));
        let revision = (revision, &withheld);
        let inputs = fingerprint((
            resource.uid(),
            resource.metadata.generation,
            revision,
            self.cluster.secret_state(&copy),
        ));
        let last = self
            .memory
            .last_pass
            .take()
            .filter(|(passed, ..)| *passed == inputs && !self.memory.retries.work.is_due());
        let last = match last {
            Some(last) => last,
            None => {
                let mut status = status.clone();
                let result =
                    self.pass(resource, &copy, content.as_deref(), withheld.as_ref(), &mut status).await;
                self.memory.retries.work.after(result.as_ref().err(), cx);
                // A write of ours is no news. One of anyone else's since then is.
                let ours = result.is_ok()
                    && status.secret_ref.as_ref().map(|it| &it.resource_version)
                        == Some(&self.cluster.secret_revision(&copy));
                let after = fingerprint((
                    resource.uid(),
                    resource.metadata.generation,
                    revision,
                    self.cluster.secret_state(&copy),
                ));
                (
                    if ours { after } else { inputs },
                    result.unwrap_or_else(|failure| failure.problem.into()),
                    status,
                )
            }
        };
        let (_, verdict, passed) = self.memory.last_pass.insert(last);
        (status.secret_ref, status.last_sync_time) =
            (passed.secret_ref.clone(), passed.last_sync_time.clone());
        Some(verdict.clone())
    }

    async fn pass(
        &mut self,
        resource: &SecretReplica,
        copy: &Key,
        content: Option<&SecretContent>,
        withheld_uid: Option<&String>,
        status: &mut SecretReplicaStatus,
    ) -> Result<Verdict, Failure> {
        let (from, owner) =
            (&resource.spec.source, Owner::of(resource).having_written(status.secret_ref.as_ref()));
        let site = Site { cluster: &self.cluster, secret: copy, owner: &owner };
        let failure = |error| Failure::with_secret(&copy.name, &error);
        let (origin, policy) =
            (format!("{}/{}", from.namespace, from.name), resource.spec.creation_policy.unwrap_or_default());
        // Two replicas that merge into one Secret must not fight over the annotations.
        let [mark, uid_mark] = [annotations::REPLICA_OF, annotations::SOURCE_UID].map(|name| match policy {
            CreationPolicy::Merge => format!("{name}-{}", owner.holder.tag()),
            _ => name.to_owned(),
        });
        let is_local = from.kubeconfig_secret_ref.is_none();
        if let Some(content) = content {
            let (type_, data) = (content.type_.clone(), content.data.clone());
            let uid = content.meta.uid.clone().filter(|_| is_local).map(|uid| (uid_mark, uid));
            let annotations = uid.into_iter().chain([(mark, origin)]).collect();
            let desired = Desired { type_, data, annotations, policy, ..Desired::default() };
            let written = self.memory.target.write(&site, &desired).await.map_err(failure)?;
            site.leave(status.secret_ref.as_ref()).await?;
            if written.changed || status.last_sync_time.is_none() {
                status.last_sync_time = Some(time::to_api(Timestamp::now()));
            }
            status.secret_ref = Some(written.reference);
            return Ok(Verdict::ready(reasons::IN_SYNC, ""));
        }
        let standing = self.cluster.caches.secrets.get(copy);
        let marked = |name| standing.as_ref().and_then(|copy| copy.annotations().get(name));
        // A mistyped source is missing too, and must not take the copy of the real one with it.
        let of_this_source = marked(&mark) == Some(&origin);
        // A local source is gone when no Secret has its UID. Going by its name, a forged copy would tell a tenant
        // whether a Secret of that name exists.
        let is_gone = !is_local || marked(&uid_mark).is_some_and(|uid| Some(uid) != withheld_uid);
        let deletes = resource.spec.deletion_policy != Some(DeletionPolicy::Retain);
        if deletes
            && of_this_source
            && is_gone
            && site.withdraw(Withdrawal::SourceDeleted(None)).await.map_err(failure)?
        {
            status.secret_ref = None;
        }
        Err(match from.kubeconfig_secret_ref {
            Some(_) => Problem::new(reasons::SOURCE_NOT_FOUND, format!("the hub has no Secret {origin}")),
            None => source::not_granted(&self.key.namespace, from),
        }
        .into())
    }
}
