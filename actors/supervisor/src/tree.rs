//! A whole tree: running its root, and looking into it.

use std::sync::{Arc, OnceLock, Weak};

use tokio::task::JoinHandle;

use crate::{Child, Snapshot, node::Node, runner};

#[derive(Debug, thiserror::Error)]
#[error("{root} failed: {cause}")]
pub struct TreeFailed {
    root: String,
    cause: String,
}

/// Reads a tree without calling any actor, so it answers while one is stuck. It can be made before
/// the tree, for the tree's own actors to hold.
#[derive(Clone, Default)]
pub struct Inspector(Arc<OnceLock<Weak<Node>>>);

impl Inspector {
    fn find(&self, path: &str) -> Option<Arc<Node>> {
        self.0.get()?.upgrade()?.find(path)
    }

    /// The subtree at `path`; the empty path is the root.
    pub fn snapshot(&self, path: &str) -> Option<Snapshot> {
        self.find(path).map(|node| node.snapshot())
    }

    /// All restarts so far, by the first segment of the actor's name.
    pub fn restarts_by_kind(&self) -> std::collections::BTreeMap<String, u64> {
        self.find("").map(|root| root.restarts_by_kind.lock().clone()).unwrap_or_default()
    }

    /// The whole tree, for another process.
    pub fn snapshot_json(&self) -> String {
        serde_json::to_string(&self.snapshot("")).unwrap_or_default()
    }

    /// Restarts the actor, outside its budget, and says whether there is one. The root has no
    /// supervisor to restart it.
    pub fn restart(&self, path: &str) -> bool {
        let Some(node) = self.find(path).filter(|node| !node.path.is_empty()) else { return false };
        node.request_restart();
        true
    }
}

pub struct Tree {
    root: Arc<Node>,
    ended: JoinHandle<()>,
}

impl Tree {
    /// Of the root's settings only the address and the time to stop apply: nothing restarts it.
    pub async fn start<M>(root: Child<M>, inspector: &Inspector) -> Result<Self, TreeFailed> {
        let node = Node::new(None, &root.spec);
        inspector.0.get_or_init(|| Arc::downgrade(&node));
        match runner::spawn(&root.spec, node.clone(), None).await {
            Ok((_, ended)) => Ok(Self { root: node, ended }),
            Err(error) => Err(TreeFailed { root: node.name.to_string(), cause: error.to_string() }),
        }
    }

    /// Runs until the root ends, or until `shutdown` completes and all has stopped in order.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> Result<(), TreeFailed> {
        tokio::select! {
            _ = &mut self.ended => {}
            () = shutdown => self.root.stop().await,
        }
        let failure = self.root.status.lock().failure.take();
        failure.map_or(Ok(()), |cause| Err(TreeFailed { root: self.root.name.to_string(), cause }))
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Some(root) = self.root.waker.0.actor() {
            root.kill();
        }
    }
}
