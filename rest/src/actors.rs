//! The supervision tree, cut down to what a caller asked for.

use hsm_supervisor::Snapshot;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The actor whose last error says which namespaces are not served, one to a line.
pub const NAMESPACES_ACTOR: &str = "namespaces";

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActorQuery {
    /// The subtree to show, such as `pool/lab-pool`.
    pub path: Option<String>,
    /// Only actors with each of these words in their path or state, and their ancestors.
    pub search: Option<String>,
    /// Only unhealthy actors and their ancestors.
    pub unhealthy: Option<bool>,
    /// The most levels below the subtree's root.
    pub depth: Option<usize>,
    /// The most children of one actor. Unhealthy ones are kept first, then those with children.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ActorTree {
    /// The server's time, against which to read the others.
    #[schema(value_type = String, format = DateTime)]
    pub now: Timestamp,
    /// Actors in the subtree, shown or not.
    pub total: usize,
    pub unhealthy: usize,
    pub root: Actor,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    /// `name`, `path`, `lifecycle`, `state`, `since`, `healthy`, `restarts`, `lastError`, `nextTimer` (`name`,
    /// `due`), `mailboxDepth`, `busySince` and `transitions` (`state`, `at`).
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub own: Snapshot,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub children: Vec<Actor>,
    /// Children that `depth` or `limit` left out.
    pub omitted: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ActorPath {
    pub path: String,
}

impl ActorTree {
    pub fn new(root: Snapshot, query: &ActorQuery, now: Timestamp) -> Self {
        let total = root.iter().count();
        let unhealthy = root.iter().filter(|actor| !actor.healthy).count();
        Self { now, total, unhealthy, root: Actor::new(root, query, query.depth.unwrap_or(usize::MAX)) }
    }
}

impl Actor {
    fn new(mut own: Snapshot, query: &ActorQuery, depth: usize) -> Self {
        let sound = |actor: &Snapshot| actor.iter().all(|actor| actor.healthy);
        let mut children: Vec<_> = std::mem::take(&mut own.children).into_iter().enumerate().collect();
        if query.unhealthy == Some(true) {
            children.retain(|(_, child)| !sound(child));
        }
        if let Some(search) = &query.search {
            let matches = |actor: &Snapshot| super::has_words(search, &[&actor.path, &actor.state]);
            children.retain(|(_, child)| child.iter().any(matches));
        }
        let room = if depth == 0 { 0 } else { query.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX) };
        let omitted = children.len().saturating_sub(room);
        if omitted > 0 {
            children.sort_by_cached_key(|(_, child)| (sound(child), child.children.is_empty()));
            children.truncate(room);
            children.sort_by_key(|(position, _)| *position);
        }
        let children = children.into_iter().map(|(_, child)| Self::new(child, query, depth - 1)).collect();
        Self { own, children, omitted }
    }
}

#[cfg(test)]
mod tests {
    use hsm_supervisor::Lifecycle;

    use super::*;

    fn actor(name: &str, healthy: bool, children: Vec<Snapshot>) -> Snapshot {
        Snapshot {
            name: name.into(),
            path: name.into(),
            lifecycle: Lifecycle::Running,
            state: "Idle".into(),
            since: Timestamp::UNIX_EPOCH,
            healthy,
            restarts: 0,
            last_error: None,
            next_timer: None,
            mailbox_depth: 0,
            busy_since: None,
            transitions: Vec::new(),
            children,
        }
    }

    #[test]
    fn the_one_sick_actor_among_ten_thousand_survives_every_cut() {
        let secrets = (0..10_000).map(|n| actor(&n.to_string(), n != 9000, vec![])).collect();
        let root = actor("root", true, vec![actor("lease", true, vec![]), actor("pool", true, secrets)]);
        let cut = |query| ActorTree::new(root.clone(), &query, Timestamp::UNIX_EPOCH);
        let names =
            |parent: &Actor| parent.children.iter().map(|child| child.own.name.clone()).collect::<Vec<_>>();

        let limited = cut(ActorQuery { limit: Some(3), ..ActorQuery::default() });
        let limited: ActorTree = serde_json::from_slice(&serde_json::to_vec(&limited).unwrap()).unwrap();
        assert_eq!((limited.total, limited.unhealthy, limited.root.children[1].omitted), (10_003, 1, 9997));
        assert_eq!(names(&limited.root.children[1]), ["0", "1", "9000"]);

        let sick = cut(ActorQuery { unhealthy: Some(true), ..ActorQuery::default() }).root;
        assert_eq!([names(&sick), names(&sick.children[0])], [["pool"], ["9000"]]);
        let found = cut(ActorQuery { search: Some("IDLE 9999".into()), ..ActorQuery::default() }).root;
        assert_eq!([names(&found), names(&found.children[0])], [["pool"], ["9999"]]);
        assert_eq!(
            cut(ActorQuery { depth: Some(1), ..ActorQuery::default() }).root.children[1].omitted,
            10_000
        );
    }
}
