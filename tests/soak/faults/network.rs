//! Faults between the leader and the API server that are too short to cost it the Lease.

use fastrand::Rng;

use super::{Fault, pause};
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub enum Network {
    CutConnections,
    StallConnections,
    /// Requests and their answers are lost, and so are the events of a few seconds.
    StallThenCut,
    ExpireWatches,
}

use Network::*;

pub const ALL: &[Network] = &[CutConnections, StallConnections, StallThenCut, ExpireWatches];

impl Fault for Network {
    async fn strike(self, world: &World, rng: &mut Rng) {
        // Two in a row would add up to a whole term.
        world.managers.await_fresh_term().await;
        let leader = world.managers.leader();
        self.record(world, leader.name);
        let stall = leader.proxy.stall();
        if !matches!(self, CutConnections) {
            pause(rng, 500..3000).await;
        }
        match self {
            StallConnections => {}
            CutConnections | StallThenCut => leader.proxy.cut(),
            ExpireWatches => leader.proxy.expire_watches(),
        }
        drop(stall);
    }
}
