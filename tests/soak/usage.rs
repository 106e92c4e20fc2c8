//! What the processes hold while they are at rest.

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use hsm_harness::eventually;
use tokio::time::sleep;

use crate::{
    check,
    history::{Event, Usage},
    managers::Manager,
    world::World,
};

/// Idle connections are kept for 90 s.
const LINGERING: Duration = Duration::from_secs(120);

/// Records the usage. If it is above this leader's earlier one, it first gets time to come down. Says whether
/// there is an earlier one.
pub async fn measure(world: &World) -> bool {
    let leading = world.managers.leader().id();
    let before = world.history.entries().into_iter().find_map(|entry| match entry.event {
        Event::Usage { leader, of } if leader == leading => Some(of),
        _ => None,
    });
    // A burst leaves idle connections, which would hide a leak in the first measure and feign one in the last.
    world.managers.both.iter().for_each(|manager| manager.proxy.cut());
    let began = Instant::now();
    let of = loop {
        sleep(Duration::from_secs(3)).await;
        let of = eventually("every process can be measured", async || sample(world).await).await;
        if before.as_ref().is_none_or(|before| check::growth(before, &of).is_empty())
            || began.elapsed() > LINGERING
        {
            break of;
        }
    };
    world.history.record(Event::Usage { leader: world.managers.leader().id(), of });
    before.is_some() && world.managers.leader().id() == leading
}

async fn sample(world: &World) -> Option<BTreeMap<String, Usage>> {
    let (leader, mut all) = (world.managers.leader(), BTreeMap::new());
    for (role, manager) in [("leader", leader), ("standby", world.managers.standby())] {
        all.insert(role.into(), Usage { tasks: tasks(world, manager).await?, ..of_process(manager.id())? });
    }
    for serial in world.tokens.serials() {
        all.insert(format!("the agent of {serial}"), of_process(leader.agent(serial)?)?);
    }
    Some(all)
}

async fn tasks(world: &World, manager: &Manager) -> Option<u64> {
    let metrics = manager.metrics(world).await?;
    metrics.lines().find_map(|line| line.strip_prefix("hsm_tasks ")?.parse().ok())
}

fn of_process(id: u32) -> Option<Usage> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let field = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let descriptors = fs::read_dir(format!("/proc/{id}/fd")).ok()?.count() as u64;
    Some(Usage { memory_kib: field("RssAnon:")?, descriptors, tasks: field("Threads:")? })
}
