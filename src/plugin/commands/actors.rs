//! `actors`: the supervision tree, drawn.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use hsm_supervisor::Lifecycle;
use jiff::Timestamp;

use crate::plugin::{
    client::Client,
    error::Result,
    output::{self, Format, counted, row, span, table},
};
use hsm_rest::{Actor, ActorPath, ActorQuery, ActorTree};

/// Fills a screen, however many HSMSecrets there are.
const DRAWN_CHILDREN: usize = 50;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A handler that has run this long is worth pointing at.
const BUSY_SECONDS: i64 = 5;

#[derive(clap::Args)]
pub struct Actors {
    /// The subtree to show, such as pool/lab-pool
    path: Option<String>,
    /// Only unhealthy actors and their ancestors
    #[arg(long)]
    unhealthy: bool,
    /// The most levels to show
    #[arg(long)]
    depth: Option<usize>,
    /// The most children to show of one actor, unhealthy ones first; 0 for all [default: 50, and all with -o]
    #[arg(long)]
    limit: Option<usize>,
    /// Keep showing the tree as it changes
    #[arg(short, long)]
    watch: bool,
    /// Restart the actor at PATH
    #[arg(long, requires = "path", conflicts_with = "watch")]
    restart: bool,
}

impl Actors {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let format = client.options.output;
        if self.restart {
            let actor = ActorPath { path: self.path.unwrap_or_default() };
            let done: ActorPath = client.post(&["debug", "actors", "restart"], &actor).await?;
            return format.print(&done, || format!("Restarting {}.", done.path));
        }
        let limit = self.limit.or((format == Format::Text).then_some(DRAWN_CHILDREN));
        let query = ActorQuery {
            path: self.path,
            search: None,
            unhealthy: Some(self.unhealthy),
            depth: self.depth,
            limit,
        };
        let fetch = async || client.query::<ActorTree>(&["debug", "actors"], &query).await;
        let redraw = self.watch && format == Format::Text && stdout().is_terminal();
        let mut tree = fetch().await?;
        let mut shown = None;
        loop {
            // Drawn at a fixed time, two trees differ only where something happened.
            let picture = Some(draw(&tree, Timestamp::UNIX_EPOCH));
            if redraw {
                output::write(b"\x1b[H\x1b[2J")?;
            }
            if redraw || picture != shown {
                format.print(&tree, || draw(&tree, tree.now))?;
            }
            if !self.watch {
                return Ok(());
            }
            shown = picture;
            tree = loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                match fetch().await {
                    Ok(tree) => break tree,
                    Err(error) if error.is_forbidden() => return Err(error),
                    Err(error) => output::note(format!("Warning: {error}")),
                }
            };
        }
    }
}

fn draw(tree: &ActorTree, now: Timestamp) -> String {
    let mut rows = vec![row!["ACTOR", "STATE", "SINCE", "RESTARTS", "MAILBOX", "NOTES"]];
    add(&mut rows, &tree.root, "", "", now);
    format!("{}\n{}, {} unhealthy", table(rows), counted(tree.total, "actor"), tree.unhealthy)
}

fn add(rows: &mut Vec<Vec<String>>, actor: &Actor, branch: &str, indent: &str, now: Timestamp) {
    let own = &actor.own;
    let state = match own.lifecycle {
        Lifecycle::Running => own.state.to_string(),
        other => format!("{other:?}"),
    };
    let busy = own.busy_since.filter(|since| now.as_second() - since.as_second() >= BUSY_SECONDS);
    let notes = [
        busy.map(|since| format!("busy for {}", span(since, now))),
        own.next_timer.as_ref().map(|timer| format!("{} in {}", timer.name, span(now, timer.due))),
        own.last_error
            .as_ref()
            .map(|error| if own.healthy { format!("earlier: {error}") } else { error.clone() }),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let state = if own.healthy { state } else { format!("! {state}") };
    rows.push(row![
        format!("{branch}{}", own.name),
        state,
        span(own.since, now),
        own.restarts,
        own.mailbox_depth,
        notes
    ]);
    for (position, child) in (1..).zip(&actor.children) {
        let last = position == actor.children.len() && actor.omitted == 0;
        let (branch, below) = if last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add(rows, child, &format!("{indent}{branch}"), &format!("{indent}{below}"), now);
    }
    if actor.omitted > 0 {
        rows.push(row![format!("{indent}└─ and {} more", actor.omitted)]);
    }
}
