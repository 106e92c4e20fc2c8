//! Which PINs may be sent to which token. Pure, and kept for the life of the process.

use hsm_proto::Pin;

use crate::hardware::{Identity, Tries};

struct Rejection {
    token: Identity,
    pin: Pin,
    /// The token's flags showed the failed try. If they are clean later, it is another token or its count was reset.
    was_flagged: bool,
    /// They have been clean since.
    was_cleared: bool,
}

#[derive(Default)]
pub struct Pins {
    /// The last PIN that worked, and the token that it worked on.
    kept: Option<(Identity, Pin)>,
    /// That token was not seen to be the pool's member.
    may_be_a_strangers: bool,
    rejections: Vec<Rejection>,
}

impl Pins {
    fn rejection(&self, token: &Identity, pin: &Pin) -> Option<&Rejection> {
        self.rejections.iter().find(|rejection| (&rejection.token, &rejection.pin) == (token, pin))
    }

    fn forget_rejection(&mut self, token: &Identity, pin: &Pin) {
        self.rejections.retain(|rejection| (&rejection.token, &rejection.pin) != (token, pin));
    }

    pub fn accepted(&mut self, token: &Identity, pin: &Pin) {
        self.forget_rejection(token, pin);
        self.kept = Some((token.clone(), pin.clone()));
        self.may_be_a_strangers = false;
    }

    /// The member would lose a try to the kept PIN, and no manager might be there to note it.
    pub fn may_have_opened_a_stranger(&mut self) {
        self.may_be_a_strangers = true;
    }

    /// `tries` is what the token showed after the rejection.
    pub fn rejected(&mut self, token: &Identity, pin: &Pin, tries: Tries) {
        self.forget_rejection(token, pin);
        self.rejections.push(Rejection {
            token: token.clone(),
            pin: pin.clone(),
            was_flagged: tries.show_failure(),
            was_cleared: false,
        });
    }

    /// For a token that waits, before any PIN is tried: a wrong one would hide that its flags were clean.
    pub fn saw(&mut self, token: &Identity, tries: Tries) {
        for rejection in self.rejections.iter_mut().filter(|rejection| rejection.token == *token) {
            rejection.was_cleared |= !tries.show_failure();
        }
    }

    /// Either PIN may now be right, even if the token has rejected the new one before.
    pub fn change_was_cut_short(&mut self, token: &Identity, new: &Pin) {
        self.forget_rejection(token, new);
        self.kept = None;
    }

    pub fn has_kept(&self) -> bool {
        self.kept.is_some()
    }

    pub fn kept_for(&self, token: &Identity) -> Option<&Pin> {
        self.kept.as_ref().filter(|(own, _)| own == token).map(|(_, pin)| pin)
    }

    /// Once it has been rejected, the next try is the manager's. One made unasked could hide from the manager that
    /// the flags were clean, which is how it knows that another token has come.
    pub fn kept_to_try_unasked(&self, token: &Identity) -> Option<&Pin> {
        self.kept_for(token).filter(|pin| !self.may_be_a_strangers && self.rejection(token, pin).is_none())
    }

    pub fn is_kept_rejected(&self, token: &Identity, tries: Tries) -> bool {
        self.kept_for(token).is_some_and(|pin| !self.may_try(token, pin, tries, true))
    }

    pub fn is_kept_for_another(&self, token: &Identity) -> bool {
        self.has_kept() && self.kept_for(token).is_none()
    }

    /// A rejected PIN is not tried again, unless it has worked before and the token's flags no longer show the
    /// failure. Then another token under the same identity rejected it, or this one has all its tries back.
    /// `has_worked` says that it worked before this process started.
    pub fn may_try(&self, token: &Identity, pin: &Pin, tries: Tries, has_worked: bool) -> bool {
        self.rejection(token, pin).is_none_or(|rejection| {
            (has_worked || self.kept_for(token) == Some(pin))
                && rejection.was_flagged
                && (rejection.was_cleared || !tries.show_failure())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: Tries = Tries { has_pin: true, count_low: false, final_try: false, locked: false };
    const LOW: Tries = Tries { count_low: true, ..CLEAN };

    #[test]
    fn a_rejected_pin_is_tried_again_only_if_it_worked_and_the_count_is_clean() {
        let (token, pin) = (Identity::default(), Pin::new("123456"));
        for (worked, after_rejection, now, allowed) in [
            (false, LOW, LOW, false),
            (false, LOW, CLEAN, false),
            (true, LOW, LOW, false),
            (true, CLEAN, CLEAN, false),
            (true, LOW, CLEAN, true),
        ] {
            let mut pins = Pins::default();
            pins.rejected(&token, &pin, after_rejection);
            assert_eq!(
                pins.may_try(&token, &pin, now, worked),
                allowed,
                "{worked} {after_rejection:?} {now:?}"
            );
            if worked {
                pins.accepted(&token, &pin);
            }
            pins.rejected(&token, &pin, after_rejection);
            assert_eq!(
                pins.may_try(&token, &pin, now, false),
                allowed,
                "{worked} {after_rejection:?} {now:?}"
            );
            assert!(pins.may_try(&token, &Pin::new("654321"), now, false));
        }
    }

    #[test]
    fn a_try_with_the_other_pin_of_a_change_does_not_bring_back_a_strangers_rejection() {
        let (mut pins, token) = (Pins::default(), Identity::default());
        let [old, new] = ["123456", "654321"].map(Pin::new);
        pins.rejected(&token, &new, LOW);
        pins.saw(&token, CLEAN);
        pins.rejected(&token, &old, LOW);
        assert!(pins.may_try(&token, &new, LOW, true) && !pins.may_try(&token, &old, LOW, true));
        pins.rejected(&token, &new, LOW);
        assert!(!pins.may_try(&token, &new, LOW, true));
    }

    #[test]
    fn a_rejected_pin_may_be_tried_after_a_change_to_it_was_cut_short() {
        let (mut pins, token, new) = (Pins::default(), Identity::default(), Pin::new("654321"));
        pins.rejected(&token, &new, CLEAN);
        pins.accepted(&token, &Pin::new("123456"));
        assert!(!pins.may_try(&token, &new, CLEAN, true));
        pins.change_was_cut_short(&token, &new);
        assert!(pins.may_try(&token, &new, CLEAN, true) && !pins.has_kept());
    }

    #[test]
    fn the_kept_pin_goes_to_no_other_token() {
        let (mut pins, other) = (Pins::default(), Identity { serial: "2".into(), ..Identity::default() });
        pins.accepted(&Identity::default(), &Pin::new("123456"));
        assert!(pins.kept_for(&other).is_none() && pins.is_kept_for_another(&other));
    }
}
