use super::*;
use crate::tree::pool::state::Rotation;

const CLEAR: Flags = Flags { count_low: false, final_try: false };
const LOW: Flags = Flags { count_low: true, final_try: false };

fn pin(text: &str) -> Pin {
    Pin::new(text)
}

fn pool(serials: &[&str]) -> PoolState {
    PoolState {
        members: serials.iter().map(|serial| ((*serial).into(), Default::default())).collect(),
        pins: serials.iter().map(|serial| ((*serial).into(), Default::default())).collect(),
        ..Default::default()
    }
}

fn history<'a>(state: &'a mut PoolState, serial: &str) -> &'a mut PinHistory {
    state.pins.get_mut(serial).unwrap()
}

#[test]
fn a_new_pin_is_tried_on_one_token_first_and_never_twice() {
    let (mut state, wrong) = (pool(&["a", "b"]), pin("wrong"));
    assert_eq!(login(&state, "a", CLEAR, None), Login::Blocked(Block::NoPin));
    assert_eq!(login(&state, "a", CLEAR, Some(&wrong)), Login::Unproven(wrong.clone()));
    history(&mut state, "a").begin_attempt(&wrong);
    assert_eq!(
        login(&state, "b", CLEAR, Some(&wrong)),
        Login::Blocked(Block::TriedOn { serial: "a".into(), rejected: false })
    );
    history(&mut state, "a").rejected(&wrong, LOW);
    assert_eq!(
        login(&state, "b", CLEAR, Some(&wrong)),
        Login::Blocked(Block::TriedOn { serial: "a".into(), rejected: true })
    );
    for flags in [LOW, CLEAR] {
        assert_eq!(login(&state, "a", flags, Some(&wrong)), Login::Blocked(Block::Rejected));
    }
    assert_eq!(login(&state, "a", LOW, Some(&pin("right"))), Login::Unproven(pin("right")));
    assert_eq!(
        login(&state, "a", Flags { final_try: true, ..CLEAR }, Some(&pin("right"))),
        Login::Blocked(Block::FinalTry)
    );
}

#[test]
fn the_working_pin_is_used_whatever_the_secret_says() {
    let mut state = pool(&["a"]);
    history(&mut state, "a").accepted(&pin("works"));
    assert_eq!(login(&state, "a", CLEAR, Some(&pin("typo"))), Login::Proven(pin("works")));
    assert_eq!(login(&state, "a", LOW, None), Login::Unproven(pin("works")));
    assert_eq!(upkeep(&state, "a", Some(&pin("typo"))), None);
}

#[test]
fn a_look_alike_that_rejects_the_working_pin_does_not_lock_the_real_token_out() {
    let mut state = pool(&["a"]);
    history(&mut state, "a").accepted(&pin("works"));
    history(&mut state, "a").kept_pin_rejected(LOW);
    assert_eq!(login(&state, "a", LOW, Some(&pin("works"))), Login::Blocked(Block::Rejected));
    history(&mut state, "a").saw(CLEAR);
    assert_eq!(login(&state, "a", CLEAR, Some(&pin("works"))), Login::Proven(pin("works")));
    // A token without flags gives no such proof.
    history(&mut state, "a").rejected(&pin("works"), CLEAR);
    history(&mut state, "a").saw(CLEAR);
    assert_eq!(login(&state, "a", CLEAR, Some(&pin("works"))), Login::Blocked(Block::Rejected));
}

#[test]
fn a_try_whose_answer_was_lost_is_repeated_once_if_the_token_shows_no_failure() {
    let (mut state, unsure) = (pool(&["a"]), pin("unsure"));
    history(&mut state, "a").begin_attempt(&unsure);
    assert_eq!(login(&state, "a", LOW, Some(&unsure)), Login::Blocked(Block::Rejected));
    assert_eq!(login(&state, "a", CLEAR, Some(&unsure)), Login::Unproven(unsure.clone()));
    history(&mut state, "a").begin_attempt(&unsure);
    assert_eq!(login(&state, "a", CLEAR, Some(&unsure)), Login::Blocked(Block::Rejected));
}

/// A token that locks at the third wrong PIN.
struct Token {
    pin: Pin,
    failures: u8,
    open: bool,
    away: bool,
}

/// One wake-up of a device actor, which dies after `steps` of its effects.
fn wake(state: &mut PoolState, serial: &str, token: &mut Token, secret: &Pin, steps: u8) {
    let flags = |token: &Token| Flags { count_low: token.failures == 1, final_try: token.failures == 2 };
    if !token.open {
        history(state, serial).saw(flags(token));
        let (pin, record) = match login(state, serial, flags(token), Some(secret)) {
            Login::Proven(pin) => (pin, false),
            Login::Unproven(pin) => (pin, true),
            Login::Blocked(_) => return,
        };
        if record {
            history(state, serial).begin_attempt(&pin);
        }
        if steps > 1 {
            token.open = pin == token.pin;
            token.failures = if token.open { 0 } else { token.failures + 1 };
        }
        match steps {
            3.. if token.open => history(state, serial).accepted(&pin),
            3.. => history(state, serial).rejected(&pin, flags(token)),
            _ => {}
        }
        return;
    }
    history(state, serial).member_opened();
    match upkeep(state, serial, Some(secret)) {
        Some(Upkeep::Confirm(pins)) if pins.contains(&token.pin) => {
            history(state, serial).accepted(&token.pin);
            history(state, serial).settle_unanswered();
        }
        Some(Upkeep::Change(pin)) => {
            history(state, serial).begin_change(&pin);
            if steps > 1 {
                token.pin = pin.clone();
            }
            if steps > 2 {
                history(state, serial).accepted(&pin);
            }
        }
        _ => {}
    }
}

#[test]
fn no_stranger_that_stands_in_during_a_rotation_locks_the_member_out() {
    let token = |text| Token { pin: pin(text), failures: 0, open: false, away: false };
    // What the pool knows to work, whether a change is unanswered, and what the member has.
    let moments = [("old", false, "old"), ("old", true, "old"), ("old", true, "new"), ("new", false, "new")];
    // Up to three strangers in a row, each with any of three PINs.
    let visits = (1..4usize.pow(3)).map(|case| {
        Vec::from_iter(
            (0..3).filter_map(|digit| ["old", "new", "other"].get(case / 4usize.pow(digit) % 4).copied()),
        )
    });
    // Whether discovery sees each one go.
    let visits = visits.flat_map(|strangers| [(strangers.clone(), false), (strangers, true)]);
    for (moment, (strangers, is_seen_to_go)) in
        moments.into_iter().flat_map(|moment| visits.clone().map(move |it| (moment, it)))
    {
        let ((working, is_changing, members), mut state, secret) = (moment, pool(&["a"]), pin("old"));
        state.rotation = Some(Rotation { pin: StoredPin(pin("new")), retired: vec![StoredPin(pin("old"))] });
        history(&mut state, "a").accepted(&pin(working));
        history(&mut state, "a").changing_to = is_changing.then(|| StoredPin(pin("new")));
        let mut kept = Some(pin(members));
        for mut stranger in strangers.iter().copied().map(token) {
            greet(&mut state, &mut kept, &mut stranger);
            for _ in 0..3 {
                if !stranger.open {
                    wake(&mut state, "a", &mut stranger, &secret, 3);
                }
            }
            if stranger.open {
                history(&mut state, "a").saw(CLEAR);
                kept = kept.filter(|kept| *kept == stranger.pin);
            }
            assert!(stranger.failures < 3, "{moment:?} {strangers:?}");
            if is_seen_to_go {
                history(&mut state, "a").unplugged();
            }
        }
        let mut member = token(members);
        greet(&mut state, &mut kept, &mut member);
        (0..5).for_each(|_| wake(&mut state, "a", &mut member, &secret, 3));
        assert!(member.open && member.pin == pin("new"), "{moment:?} {strangers:?}");
    }
}

#[test]
fn a_member_with_a_failed_try_is_not_given_the_pin_of_a_stranger() {
    for (members, strangers) in [("new", "old"), ("old", "new")] {
        let (mut state, secret) = (pool(&["a"]), pin("old"));
        state.rotation = Some(Rotation { pin: StoredPin(pin("new")), retired: vec![StoredPin(pin("old"))] });
        history(&mut state, "a").accepted(&secret);
        history(&mut state, "a").begin_change(&pin("new"));
        history(&mut state, "a").accepted(&pin(strangers));
        let mut member = Token { pin: pin(members), failures: 1, open: false, away: false };
        (0..5).for_each(|_| wake(&mut state, "a", &mut member, &secret, 3));
        assert!(member.open && member.pin == pin("new"), "{members}");
    }
}

#[test]
fn the_pin_that_opened_a_stranger_goes_first_only_while_that_token_stays() {
    let mut state = pool(&["a"]);
    ["member's", "stranger's"].into_iter().for_each(|text| history(&mut state, "a").accepted(&pin(text)));
    assert_eq!(login(&state, "a", CLEAR, None), Login::Unproven(pin("stranger's")));
    history(&mut state, "a").unplugged();
    assert_eq!(login(&state, "a", CLEAR, None), Login::Unproven(pin("member's")));
}

/// The agent tries the PIN that last opened the member by itself, until a token rejects it.
fn greet(state: &mut PoolState, kept: &mut Option<Pin>, token: &mut Token) {
    token.open = kept.as_ref() == Some(&token.pin);
    if !token.open && kept.take().is_some() {
        token.failures += 1;
        history(state, "a").kept_pin_rejected(LOW);
    }
}

/// Every way in which six wake-ups can end: before the effect, before its record or whole, and with the agent or not.
#[test]
fn crashes_in_a_row_during_a_change_of_pin_leave_the_token_usable() {
    let secret = pin("old");
    for case in 0..6u32.pow(6) {
        let ends = Vec::from_iter((0..6).map(|digit| case / 6u32.pow(digit) % 6));
        let (mut state, mut token) =
            (pool(&["a"]), Token { pin: pin("old"), failures: 0, open: true, away: false });
        state.rotation = Some(Rotation { pin: StoredPin(pin("new")), retired: vec![StoredPin(pin("old"))] });
        history(&mut state, "a").accepted(&secret);
        let mut is_in_doubt = false;
        for end in &ends {
            wake(&mut state, "a", &mut token, &secret, (end % 3 + 1) as u8);
            token.open &= *end < 3;
            assert!(token.failures < 2, "{ends:?}");
            // The right PIN may have been rejected, for all that the pool can tell. A person must then try it.
            is_in_doubt |= match history(&mut state, "a").attempt(&StoredPin(token.pin.clone())) {
                Some(AttemptResult::Unanswered) => token.failures > 0,
                other => other == Some(AttemptResult::UnansweredTwice),
            } && end % 3 < 2;
        }
        (0..6).for_each(|_| wake(&mut state, "a", &mut token, &secret, 3));
        assert!(token.failures < 2 && (is_in_doubt || token.open && token.pin == pin("new")), "{ends:?}");
    }
}

#[test]
fn rotations_with_a_crash_at_any_step_leave_every_token_usable() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (serials, secret) = (["a", "b", "c"], pin("0"));
        let mut state = pool(&serials);
        let mut tokens =
            serials.map(|_| Token { pin: secret.clone(), failures: 0, open: false, away: false });
        let mut crashed = [false; 3];
        serials.iter().for_each(|serial| history(&mut state, serial).accepted(&secret));
        let mut rotations = 0;
        for _ in 0..60 {
            let index = random.usize(..3);
            let token = &mut tokens[index];
            match random.u8(..10) {
                0 => {
                    rotations += 1;
                    let retired = (0..rotations).map(|old| StoredPin(pin(&old.to_string()))).collect();
                    state.rotation = Some(Rotation { pin: StoredPin(pin(&rotations.to_string())), retired });
                }
                1 => (token.away, token.open) = (!token.away, false),
                2 if !token.away && !crashed[index] => {
                    wake(&mut state, serials[index], token, &secret, random.u8(1..3));
                    token.open &= random.bool();
                    crashed[index] = true;
                }
                _ if !token.away => {
                    wake(&mut state, serials[index], token, &secret, 3);
                    crashed[index] &= !token.open || upkeep(&state, serials[index], Some(&secret)).is_some();
                }
                _ => {}
            }
            assert!(tokens.iter().all(|token| token.failures < 2), "seed {seed}");
        }
        for (serial, token) in serials.iter().zip(&mut tokens) {
            (0..5).for_each(|_| wake(&mut state, serial, token, &secret, 3));
            assert!(token.open && token.pin == pin(&rotations.to_string()), "seed {seed}, token {serial}");
        }
    }
}
