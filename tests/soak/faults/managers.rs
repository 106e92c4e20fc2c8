//! Faults that end a manager, or its term.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hsm_harness::{ControlPlane, eventually};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{Fault, pause};
use crate::{managers::Manager, rewind::with_plane, world::World};

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// It is back at once, and takes its own Lease again.
    KillLeader,
    KillLeaderPastLease,
    TerminateLeader,
    KillStandby,
    FreezeLeaderPastLease,
    /// What it had sent reaches the API server after the other has taken over.
    StallLeaderPastLease,
    KillApiServer,
}

use Ending::*;

pub const FIRST: &[Ending] =
    &[KillLeader, TerminateLeader, KillStandby, FreezeLeaderPastLease, KillApiServer];
pub const LATER: &[Ending] = &[KillLeader, KillLeaderPastLease, StallLeaderPastLease];
/// About what the slowest of these takes, with the pause before it.
pub const LONGEST: Duration = Duration::from_secs(30);

impl Fault for Ending {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let manager =
            if matches!(self, KillStandby) { world.managers.standby() } else { world.managers.leader() };
        self.record(world, if matches!(self, KillApiServer) { "kube-apiserver" } else { manager.name });
        match self {
            KillLeader | KillStandby => manager.process.lock().restart(),
            KillLeaderPastLease => down(manager, Signal::KILL, succession(world, manager)).await,
            TerminateLeader => {
                let exit =
                    eventually("the leader exits", async || manager.process.lock().exit_status().is_some());
                down(manager, Signal::TERM, exit).await;
            }
            FreezeLeaderPastLease => {
                signal(manager, Signal::STOP);
                succession(world, manager).await;
                pause(rng, 0..3000).await;
                signal(manager, Signal::CONT);
            }
            StallLeaderPastLease => {
                let stall = manager.proxy.stall();
                succession(world, manager).await;
                pause(rng, 0..3000).await;
                drop(stall);
            }
            KillApiServer => {
                with_plane(world, ControlPlane::stop_api_server).await;
                with_plane(world, ControlPlane::start_api_server).await;
            }
        }
    }
}

/// It may just have lost its Lease and ended.
fn signal(manager: &Manager, signal: Signal) {
    let mut process = manager.process.lock();
    if process.exit_status().is_none() {
        process.signal(signal);
    }
}

async fn down(manager: &Manager, by: Signal, until: impl Future<Output = ()>) {
    manager.held_down.store(true, Ordering::Relaxed);
    signal(manager, by);
    until.await;
    manager.process.lock().restart();
    manager.held_down.store(false, Ordering::Relaxed);
}

/// Waits until the other manager holds the Lease.
async fn succession(world: &World, of: &Manager) {
    let began = Instant::now();
    while world.managers.leader().name == of.name && began.elapsed() < Duration::from_secs(60) {
        sleep(Duration::from_millis(100)).await;
    }
}
