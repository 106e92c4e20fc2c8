//! The whole live tree: the manager's own, with those of its agents and discovery pods grafted in.

use std::time::Duration;

use futures::future::join_all;
use hsm_crds::names::pool_name;
use hsm_proto::wire::tree_v1::{RestartRequest, SnapshotRequest, tree_client::TreeClient};
use hsm_supervisor::{Lifecycle, Snapshot};
use jiff::Timestamp;
use tonic::{Code, transport::Channel};

use super::Manager;
use crate::tree::pool::discovery::Reach;

/// A process answers from memory. One that does not is shown as such, and holds nothing up.
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum RestartError {
    #[error("no actor that can be restarted has that path; `kubectl hsm actors -o json` shows the paths")]
    NoSuchActor,
    #[error("the process that runs that actor does not answer: {0}")]
    Unreachable(String),
}

/// Another process, whose actors appear below the local actor at `mount`.
struct Remote {
    mount: String,
    /// What its root is called there. Without a name, the actor at `mount` stands for its root.
    name: Option<String>,
    channel: Channel,
}

fn below<'a>(ancestor: &str, path: &'a str) -> Option<&'a str> {
    if ancestor.is_empty() { Some(path) } else { path.strip_prefix(ancestor)?.strip_prefix('/') }
}

async fn within<T>(call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> tonic::Result<T> {
    let late = |_| tonic::Status::deadline_exceeded(format!("no answer within {} s", DEADLINE.as_secs()));
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(late)??.into_inner())
}

impl Manager {
    fn remotes(&self) -> Vec<Remote> {
        let mut remotes = Vec::new();
        for (device, pool) in self.pools.get() {
            let place = format!("pool/{}", pool_name(&device));
            for serial in pool.tokens.get().into_keys() {
                if let Ok(agent) = pool.agent(&serial) {
                    let mount = format!("{place}/device/{serial}/agent");
                    remotes.push(Remote { mount, name: None, channel: (*agent.channel).clone() });
                }
            }
            for survey in pool.survey.get().nodes {
                if let Reach::At(channel) = survey.reach {
                    let (mount, name) = (format!("{place}/discovery"), Some(format!("node/{}", survey.node)));
                    remotes.push(Remote { mount, name, channel: (*channel).clone() });
                }
            }
        }
        remotes
    }

    /// The subtree at `path`; the empty path is the root. It calls no actor, so it answers while one is stuck.
    pub async fn tree(&self, path: &str) -> Option<Snapshot> {
        let related = |Remote { mount, .. }: &Remote| {
            mount == path || below(path, mount).or(below(mount, path)).is_some()
        };
        let remotes: Vec<_> = self.remotes().into_iter().filter(related).collect();
        let grafts = join_all(remotes.iter().map(Remote::actors)).await;
        let owner = remotes.iter().find(|remote| below(&remote.mount, path).is_some());
        let mut tree = self.inspector.snapshot(owner.map_or(path, |remote| &remote.mount))?;
        for (remote, actors) in remotes.iter().zip(grafts) {
            if let Some(mount) = find_mut(&mut tree, &remote.mount) {
                mount.children.extend(actors);
            }
        }
        if tree.path == path { Some(tree) } else { tree.find(path).cloned() }
    }

    pub async fn restart_actor(&self, path: &str) -> Result<(), RestartError> {
        if self.inspector.restart(path) {
            return Ok(());
        }
        let owner =
            self.remotes().into_iter().find_map(|remote| Some((remote.own_path(path)?, remote.channel)));
        let (path, channel) = owner.ok_or(RestartError::NoSuchActor)?;
        match within(TreeClient::new(channel).restart(RestartRequest { path: path.into() })).await {
            Ok(_) => Ok(()),
            Err(status) if status.code() == Code::NotFound => Err(RestartError::NoSuchActor),
            Err(status) => Err(RestartError::Unreachable(status.message().into())),
        }
    }
}

impl Remote {
    fn own_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        below(self.name.as_deref().unwrap_or_default(), below(&self.mount, path)?)
    }

    async fn actors(&self) -> Vec<Snapshot> {
        let reply = within(TreeClient::new(self.channel.clone()).snapshot(SnapshotRequest {})).await;
        let root = reply.map_err(|status| status.message().to_owned());
        let root = root.and_then(|reply| {
            serde_json::from_str::<Snapshot>(&reply.json).map_err(|error| error.to_string())
        });
        let mut actors = match (root, self.name.clone()) {
            (Ok(root), None) => root.children,
            (Ok(root), Some(name)) => vec![Snapshot { name, ..root }],
            (Err(cause), name) => vec![unreachable_process(name.unwrap_or_else(|| "process".into()), cause)],
        };
        actors.iter_mut().for_each(|actor| move_below(&self.mount, actor));
        actors
    }
}

fn move_below(parent: &str, actor: &mut Snapshot) {
    actor.path = format!("{parent}/{}", actor.name);
    actor.children.iter_mut().for_each(|child| move_below(&actor.path, child));
}

fn find_mut<'a>(actor: &'a mut Snapshot, path: &str) -> Option<&'a mut Snapshot> {
    if actor.path == path {
        return Some(actor);
    }
    let leads_there = |child: &&mut Snapshot| child.path == path || below(&child.path, path).is_some();
    actor.children.iter_mut().filter(leads_there).find_map(|child| find_mut(child, path))
}

fn unreachable_process(name: String, cause: String) -> Snapshot {
    Snapshot {
        name,
        path: String::new(),
        lifecycle: Lifecycle::Running,
        state: "Unreachable".into(),
        since: Timestamp::now(),
        healthy: false,
        restarts: 0,
        last_error: Some(format!("its tree cannot be read: {cause}")),
        next_timer: None,
        mailbox_depth: 0,
        busy_since: None,
        transitions: Vec::new(),
        children: Vec::new(),
    }
}
