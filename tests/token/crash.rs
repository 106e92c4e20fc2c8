//! SIGKILL at every PKCS#11 call of each kind of write, on each profile, and again during the recovery.

use std::os::unix::process::ExitStatusExt;

use strict_token::{Call, Effect, Profile};

use crate::offline::{GO, OfflineToken, Secrets, secrets_of, text};

const WRITES: [Call; 3] = [Call::GenerateKeyPair, Call::CreateObject, Call::DestroyObject];

/// A command, and what the token must hold before it and after it.
struct Scenario {
    line: &'static str,
    old: Secrets,
    new: Secrets,
}

impl Scenario {
    /// Says whether the process died; if not, it must have done its work.
    fn dies(&self, offline: &OfflineToken, call: Option<Call>, nth: u64, effect: Effect) -> bool {
        offline.token.at_call(call, nth, effect).unwrap();
        let output = offline.run(self.line);
        offline.token.disarm().unwrap();
        assert!(
            output.status.success() || output.status.signal() == Some(9),
            "{call:?} {nth} {effect:?}: {}",
            text(&output)
        );
        !output.status.success()
    }

    #[track_caller]
    fn assert_whole(&self, offline: &OfflineToken, when: impl std::fmt::Debug) {
        let backup = offline.backup();
        let (held, history) = (secrets_of(&backup), &backup.history);
        for (path, old) in self.old.iter().filter(|(path, old)| held.get(*path) != Some(old)) {
            let kept = history.get(path.as_str()).into_iter().flatten().find_map(|entry| entry.content());
            let kept = kept
                .iter()
                .flat_map(|kept| &kept.data)
                .map(|(key, value)| (key.to_string(), value.expose().to_vec()));
            assert!(kept.eq(old.clone()), "after a kill at {when:?} the earlier {path} is not kept");
        }
        assert!(
            held == self.old || held == self.new,
            "after a kill at {when:?} the token holds {:?}",
            held.keys()
        );
    }

    /// Runs the command again on what a crash left, killing it at each of its own writes, and then to its end.
    fn recover(&self, crashed: &OfflineToken, when: impl std::fmt::Debug) {
        self.assert_whole(crashed, &when);
        let finished = crashed.copy();
        let calls = finished.counting(|| finished.ok(self.line));
        assert!(finished.secrets() == self.new, "recovering from a kill at {when:?}");
        for (call, nth) in
            WRITES.into_iter().flat_map(|call| (1..=calls.of(call)).map(move |nth| (call, nth)))
        {
            let offline = crashed.copy();
            assert!(self.dies(&offline, Some(call), nth, Effect::KillMidway));
            self.assert_whole(&offline, (&when, call, nth));
        }
    }
}

fn sweep(start: &OfflineToken, line: &'static str) {
    let done = start.copy();
    let calls = done.counting(|| done.ok(line));
    let scenario = Scenario { line, old: start.secrets(), new: done.secrets() };
    assert!(calls.of(Call::CreateObject) > 0);

    // Kills between the same two writes leave the same token, so it is examined once, and a token
    // that was not written to serves for the next kill as well.
    let (mut offline, mut examined) = (start.copy(), 0);
    for nth in 1..=calls.total() {
        let writes = offline
            .counting(|| assert!(scenario.dies(&offline, None, nth, Effect::Kill), "call {nth}"))
            .writes();
        if writes > examined {
            scenario.recover(&offline, nth);
            examined = writes;
        }
        if writes > 0 {
            offline = start.copy();
        }
    }
    assert_eq!(examined, calls.writes());

    for (call, nth) in WRITES.into_iter().flat_map(|call| (1..=calls.of(call)).map(move |nth| (call, nth))) {
        let offline = start.copy();
        assert!(scenario.dies(&offline, Some(call), nth, Effect::KillMidway));
        // The others are destroys of a session's derived secret.
        if offline.counts().since(&start.counts()).writes() > 0 {
            scenario.recover(&offline, (call, nth));
        }
    }
}

/// SoftHSM gets pages of the hardware's size, so that the same values take the same paths.
fn small_pages(profile: Profile) -> OfflineToken {
    let mut offline = OfflineToken::strict(profile);
    offline.flags.push("--page-size=1900".into());
    offline
}

/// Two pages: `a` and `b` in one, `c` in the other.
fn filled(profile: Profile) -> OfflineToken {
    let offline = small_pages(profile);
    let value = |size: usize| serde_json::json!({"k": "v".repeat(size)});
    offline.file(
        "start.json",
        serde_json::json!({"a": value(1100), "b": value(100), "c": value(900)}).to_string(),
    );
    offline.ok("import start.json");
    offline
}

fn first_set_up(profile: Profile) {
    sweep(&small_pages(profile), "put a --from-literal k=1");
}

fn create(profile: Profile) {
    sweep(&filled(profile), "put d --from-literal k=1");
}

fn update(profile: Profile) {
    sweep(&filled(profile), "put b --from-literal k=1 --from-literal l=2");
}

fn multi_page_update(profile: Profile) {
    let offline = small_pages(profile);
    offline.file("old", [1; 2500]).file("new", [2; 2500]).ok("put large --from-file k=old");
    offline.ok("put neighbour --from-literal k=1");
    sweep(&offline, "put large --from-file k=new");
}

fn delete(profile: Profile) {
    sweep(&filled(profile), "delete b");
}

fn destroy(profile: Profile) {
    let offline = filled(profile);
    offline.ok("put b --from-literal k=1");
    sweep(&offline, "destroy b");
}

/// Once `a` is small, both pages fit in one.
fn repacking(profile: Profile) {
    let (offline, line) = (filled(profile), "put a --from-literal k=1");
    let repacked = offline.copy();
    repacked.ok(line);
    assert!(offline.ok("check").contains("2, encrypted") && repacked.ok("check").contains("1, encrypted"));
    sweep(&offline, line);
}

fn migration(profile: Profile) {
    let offline = small_pages(profile);
    offline.ok("put a --from-literal k=1");
    for (label, value) in
        [("db/user", "u"), ("db/password", "p"), ("x/bare", "b"), ("x/bare/_metadata", "{}")]
    {
        offline.plant(label, GO, value.as_bytes());
    }
    sweep(&offline, "migrate");
}

macro_rules! on_each_profile {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            use strict_token::Profile;

            on_each_profile!(@ $scenario: softhsm Plain, card Card);
        }
    )+};
    (@ $scenario:ident: $($name:ident $profile:ident),+) => {$(
        #[test]
        fn $name() {
            super::$scenario(Profile::$profile);
        }
    )+};
}

on_each_profile!(first_set_up, create, update, multi_page_update, delete, destroy, repacking, migration);

#[test]
fn a_dropped_write_is_never_acknowledged_nor_taken_for_damage_after_a_crash() {
    for profile in Profile::ALL {
        let mut start = filled(profile);
        // SoftHSM's own profile trusts it not to answer from memory, which the strict token does.
        start.flags.extend((profile == Profile::Plain).then(|| "--profile=generic".into()));
        // Also gives it the ballast of that profile.
        start.file("large", [2; 4000]).ok("put d --from-literal k=1");
        let (old, line, done) = (start.secrets(), "put b --from-file k=large", start.copy());
        let creates = done.counting(|| done.ok(line)).of(Call::CreateObject);
        for (nth, dies_unaware) in
            (1..=creates).flat_map(|nth| [(nth, false), (nth, true)]).filter(|case| *case != (creates, true))
        {
            let offline = start.copy();
            offline.token.at_call(Some(Call::CreateObject), nth, Effect::DropWrite).unwrap();
            if dies_unaware {
                offline.token.at_call(Some(Call::CreateObject), creates, Effect::KillAfter).unwrap();
            }
            let output = offline.run(line);
            // It is tried again, unless the process has died.
            assert!(output.status.success() != dies_unaware, "{profile:?} {nth}: {}", text(&output));
            let held = offline.secrets();
            assert!(held == done.secrets() || (dies_unaware && held == old), "{profile:?} {nth}");
            offline.ok(line);
            assert_eq!(
                offline.ok("check").lines().nth(4),
                done.ok("check").lines().nth(4),
                "{profile:?} {nth}"
            );
        }
    }
}
