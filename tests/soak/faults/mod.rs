//! Which fault or chore comes when. Several lanes run side by side, and each deals from a shuffled deck of its own.

mod actors;
pub mod keeper;
mod managers;
mod network;
mod tokens;
pub mod users;

use std::{
    cell::Cell,
    fmt::Debug,
    ops::Range,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{history::Event, world::World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Every fault.
    Storm,
    /// The faults that a manager lives through.
    Rain,
    /// The same without the keeper's chores, between a snapshot of etcd and its restore.
    Drizzle,
}

/// A fault undoes itself before it returns.
trait Fault: Copy + Debug {
    async fn strike(self, world: &World, rng: &mut Rng);

    fn record(self, world: &World, target: &str) {
        world.history.record(Event::Fault { kind: format!("{self:?}"), target: target.into() });
    }
}

async fn pause(rng: &mut Rng, milliseconds: Range<u64>) {
    sleep(Duration::from_millis(rng.u64(milliseconds))).await;
}

/// A fault that meets no writes tests little, and on a slow machine the faults would leave no time for any.
async fn writes_flow(world: &World) {
    let mut acknowledged = world.acknowledged.subscribe();
    let enough = *acknowledged.borrow() + 3;
    timeout(Duration::from_secs(30), acknowledged.wait_for(|count| *count >= enough)).await.ok();
}

/// Deals faults for `duration`. However short a storm is, it lasts until each of `managers::FIRST` has struck and
/// every chore is done.
pub async fn rage(world: &World, rng: &mut Rng, weather: Weather, duration: Duration) {
    let (end, over) = (Instant::now() + duration, Cell::new(false));
    let [mut own, mut keeping, mut using] = [(); 3].map(|()| rng.fork());
    let (is_storm, unfinished) = (weather == Weather::Storm, watch::Sender::new(2));
    let keeper = async {
        if is_storm {
            keeper::Chore::MergeStore.strike(world, &mut keeping).await;
            each_once(world, &mut keeping, keeper::ALL).await;
        }
        unfinished.send_modify(|lanes| *lanes -= 1);
        if weather != Weather::Drizzle {
            lane(world, keeping, keeper::ALL, 8000, &over).await;
        }
    };
    let users = async {
        if weather != Weather::Rain {
            each_once(world, &mut using, users::ALL).await;
        }
        unfinished.send_modify(|lanes| *lanes -= 1);
        lane(world, using, users::ALL, 4000, &over).await;
    };
    let clock = async {
        if is_storm {
            storm(world, &mut own, end).await;
        }
        tokio::time::sleep_until(end.into()).await;
        unfinished.subscribe().wait_for(|lanes| *lanes == 0).await.unwrap();
        over.set(true);
    };
    tokio::join!(
        // First, so that it has the turn of the token to merge before a fault can.
        keeper,
        users,
        clock,
        lane(world, rng.fork(), tokens::ALL, 3000, &over),
        lane(world, rng.fork(), tokens::ALL, 3000, &over),
        lane(world, rng.fork(), network::ALL, 4000, &over),
        lane(world, rng.fork(), actors::ALL, 3000, &over),
    );
}

async fn each_once(world: &World, rng: &mut Rng, chores: &[impl Fault]) {
    let mut deck = Vec::new();
    for _ in chores {
        draw(&mut deck, chores, rng).strike(world, &mut rng.fork()).await;
    }
}

async fn storm(world: &World, rng: &mut Rng, end: Instant) {
    let mut first = managers::FIRST.to_vec();
    rng.shuffle(&mut first);
    for fault in first {
        writes_flow(world).await;
        pause(rng, 0..2000).await;
        fault.strike(world, rng).await;
    }
    let mut deck = Vec::new();
    while end.saturating_duration_since(Instant::now()) > managers::LONGEST {
        writes_flow(world).await;
        pause(rng, 0..20_000).await;
        draw(&mut deck, &[managers::FIRST, managers::LATER].concat(), rng).strike(world, rng).await;
    }
}

async fn lane(world: &World, mut rng: Rng, faults: &[impl Fault], longest_pause: u64, over: &Cell<bool>) {
    let mut deck = Vec::new();
    while !over.get() {
        draw(&mut deck, faults, &mut rng).strike(world, &mut rng.fork()).await;
        writes_flow(world).await;
        let next = Instant::now() + Duration::from_millis(rng.u64(..longest_pause));
        while !over.get() && Instant::now() < next {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

fn draw<F: Fault>(deck: &mut Vec<F>, faults: &[F], rng: &mut Rng) -> F {
    if deck.is_empty() {
        deck.extend(faults);
        rng.shuffle(deck);
    }
    deck.pop().unwrap()
}
