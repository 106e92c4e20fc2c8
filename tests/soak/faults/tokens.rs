//! Faults of a token or its agent.

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use strict_token::{Call, Effect};

use super::{Fault, pause};
use crate::{tokens::Pico, world::World};

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    KillAgent,
    KillAgentInCommit,
    Unplug,
    UnplugAll,
    PullInCommit,
    Reset,
    LoseLogin,
    DropWrite,
    Hang,
    SwapForBlank,
    SwapForLookAlike,
    SwapForForeign,
    /// Two members take each other's serials.
    SwapMembers,
}

use Mishap::*;

pub const ALL: &[Mishap] = &[
    KillAgent,
    KillAgentInCommit,
    Unplug,
    UnplugAll,
    PullInCommit,
    Reset,
    LoseLogin,
    DropWrite,
    Hang,
    SwapForBlank,
    SwapForLookAlike,
    SwapForForeign,
    SwapMembers,
];

impl Fault for Mishap {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let tokens = &world.tokens;
        let mut chosen: Vec<_> = tokens.members.iter().collect();
        rng.shuffle(&mut chosen);
        chosen.truncate(match self {
            UnplugAll => 3,
            SwapMembers => 2,
            _ => 1,
        });
        // In one order, so that two lanes cannot wait for each other.
        chosen.sort_by_key(|token| &token.name);
        let mut turns = Vec::new();
        for token in &chosen {
            turns.push(token.turn.lock().await);
        }
        self.record(world, &chosen.iter().map(|token| &*token.name).collect::<Vec<_>>().join(" "));

        let (token, strict) = (chosen[0], chosen[0].strict());
        match self {
            KillAgent => {
                let agent = world
                    .managers
                    .leader()
                    .agent(&token.name)
                    .and_then(|id| Pid::from_raw(id.try_into().ok()?));
                agent.map(|agent| kill_process(agent, Signal::KILL));
            }
            KillAgentInCommit => {
                // Halfway through a destroy leaves an object for good, and a long run would fill the token.
                let (call, effect) = *rng
                    .choice(&[
                        (Call::CreateObject, Effect::KillMidway),
                        (Call::CreateObject, Effect::KillAfter),
                        (Call::DestroyObject, Effect::Kill),
                        (Call::DestroyObject, Effect::KillAfter),
                    ])
                    .unwrap();
                arm(token, rng, call, effect).await;
            }
            PullInCommit => {
                let effect = if rng.bool() { Effect::Remove } else { Effect::RemoveMidway };
                arm(token, rng, Call::CreateObject, effect).await;
                strict.replug().unwrap();
            }
            DropWrite => arm(token, rng, Call::CreateObject, Effect::DropWrite).await,
            Reset => strict.replug().unwrap(),
            LoseLogin => strict.lose_login().unwrap(),
            Hang => {
                strict.set_faults(|faults| faults.hung = true).unwrap();
                pause(rng, 1000..7000).await;
                strict.set_faults(|faults| faults.hung = false).unwrap();
            }
            Unplug | UnplugAll => replace(world, rng, &chosen, &[]).await,
            SwapMembers => replace(world, rng, &chosen, &[chosen[1], chosen[0]]).await,
            SwapForBlank => swap(world, rng, token, &tokens.blank).await,
            SwapForForeign => swap(world, rng, token, &tokens.foreign).await,
            SwapForLookAlike => swap(world, rng, token, &tokens.look_alike).await,
        }
    }
}

async fn arm(token: &Pico, rng: &mut Rng, call: Call, effect: Effect) {
    token.strict().at_call(Some(call), rng.u64(1..=2), effect).unwrap();
    pause(rng, 2000..3000).await;
    token.strict().disarm().unwrap();
}

/// Takes `members` out for a while, with `stand_ins` under their serials, and returns them one by one.
async fn replace(world: &World, rng: &mut Rng, members: &[&Pico], stand_ins: &[&Pico]) {
    let tokens = &world.tokens;
    for member in members {
        tokens.unplug(member).await;
    }
    stand_ins.iter().zip(members).for_each(|(stand_in, member)| tokens.plug(stand_in, &member.name));
    pause(rng, 500..5000).await;
    for stand_in in stand_ins {
        tokens.unplug(stand_in).await;
    }
    // The first to be unplugged is the likeliest to be stale, and is alone at first.
    for member in members {
        tokens.plug(member, &member.name);
        pause(rng, 0..1500).await;
    }
}

async fn swap(world: &World, rng: &mut Rng, member: &Pico, stranger: &Pico) {
    let _turn = stranger.turn.lock().await;
    replace(world, rng, &[member], &[stranger]).await;
    world.history.record(stranger.pins());
    // Now and then its owner logs in. Otherwise it comes back nearer to its final try.
    if rng.u8(..4) == 0 {
        stranger.strict().set_wrong_pins(0).unwrap();
    }
}
