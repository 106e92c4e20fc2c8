//! Faults of a token or its agent.

use fastrand::Rng;
use strict_token::{Call, Effect};

use super::{Fault, pause};
use crate::{layout::TPM, tokens::Pico, world::World};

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
    CutTpmPower,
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
    CutTpmPower,
];

impl Fault for Mishap {
    async fn strike(self, world: &World, rng: &mut Rng) {
        let tokens = &world.tokens;
        let mut chosen: Vec<_> = tokens.members.iter().collect();
        rng.shuffle(&mut chosen);
        chosen.truncate(match self {
            UnplugAll => 3,
            SwapMembers => 2,
            CutTpmPower => 0,
            _ => 1,
        });
        // In one order, so that two lanes cannot wait for each other.
        chosen.sort_by_key(|token| &token.name);
        let same_pins = matches!(self, SwapMembers).then_some(&tokens.pin_turn);
        let tpm = matches!(self, UnplugAll | CutTpmPower).then_some(&tokens.tpm_turn);
        let mut turns = Vec::new();
        for turn in same_pins.into_iter().chain(chosen.iter().map(|token| &token.turn)).chain(tpm) {
            turns.push(turn.lock().await);
        }
        let names = chosen.iter().map(|token| &*token.name).chain(tpm.map(|_| TPM));
        self.record(world, &Vec::from_iter(names).join(" "));

        let token = chosen.first().copied().unwrap_or(&tokens.members[0]);
        let strict = token.strict();
        match self {
            KillAgent => world.managers.leader().kill_agent(&token.name),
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
            Unplug => replace(world, rng, &chosen, &[]).await,
            UnplugAll | CutTpmPower => {
                tokens.tpm.power_off();
                // An agent that lives on has the key, and misses the TPM only at its next probe.
                if matches!(self, UnplugAll) || rng.bool() {
                    world.managers.leader().kill_agent(TPM);
                }
                replace(world, rng, &chosen, &[]).await;
                tokens.tpm.power_on();
            }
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
