use serde_json::{Value, json};

use super::*;
use hsm_store::PathState::{Absent, Deleted, Present};

const STORE: StoreId = StoreId([1; 16]);
const AWAY: PathState = PathState::Unknown(Unknown::NoToken);

fn version(clock: u64) -> Version {
    Version { clock, write_id: 0 }
}

/// Plans for `prod/db`, which may also read `db`. Gives the path, and the intent or the reason.
fn outcome(spec: Value, status: Value, store: &[(&str, PathState)]) -> (String, String) {
    let spec_of_device = json!({"deviceType": "x", "access": [{"namespaces": ["prod"], "paths": ["db"]}]});
    let device = serde_json::from_value(
        json!({"metadata": {"name": "lab", "namespace": "op"}, "spec": spec_of_device}),
    )
    .unwrap();
    let resource = json!({"metadata": {"name": "db", "namespace": "prod"}, "spec": spec, "status": status});
    let lookup = |path: &SecretPath| {
        store.iter().find(|(held, _)| *held == path.as_str()).map_or(Absent, |(_, state)| *state)
    };
    let world = World {
        device: &device,
        subject: Subject { namespace: "prod", labels: None },
        store: STORE,
        lookup: &lookup,
    };
    let Plan { path, intent } = plan(&serde_json::from_value(resource).unwrap(), &world);
    let intent = match intent {
        Intent::Wait => "Wait".to_owned(),
        Intent::Unavailable(problem) | Intent::Blocked(problem) => problem.reason.to_owned(),
        Intent::Sync(None) => "Sync".to_owned(),
        Intent::Sync(Some(origin)) => format!("Sync {}", origin.version.clock),
        Intent::Withdraw(origin) => format!("Withdraw {}", origin.version.clock),
    };
    (path.map(|path| path.to_string()).unwrap_or_default(), intent)
}

fn synced(path: &str, clock: u64) -> Value {
    json!({"device": "lab", "storeId": STORE, "path": path, "version": version(clock)})
}

#[test]
fn the_default_path_is_the_namespaces_own_if_the_store_has_or_had_it_and_a_path_in_use_stays() {
    let own = "ns/prod/db";
    for (state, status, expected) in [
        (Present(version(2)), json!(null), (own, "Sync 2")),
        (Present(version(2)), synced("db", 1), ("db", "Sync 1")),
        (Absent, json!({"path": own}), ("db", "Sync 1")),
        (Deleted(version(2)), json!(null), (own, "PathDeleted")),
        (Absent, json!(null), ("db", "Sync 1")),
        (Absent, synced(own, 2), (own, "PathNotFound")),
        (PathState::Unknown(Unknown::Damaged), json!(null), ("", "TokenDamaged")),
        (PathState::Unknown(Unknown::Damaged), synced("db", 1), ("db", "Sync 1")),
        (PathState::Unknown(Unknown::Starting), json!(null), ("", "Wait")),
    ] {
        let (path, intent) = outcome(json!({}), status, &[(own, state), ("db", Present(version(1)))]);
        assert_eq!((&*path, &*intent), expected, "{state:?}");
    }
}

#[test]
fn only_a_tombstone_deletes_and_nothing_goes_back() {
    for (state, expected) in [
        (Deleted(version(6)), "Withdraw 6"),
        (Absent, "PathNotFound"),
        (AWAY, "TokenUnavailable"),
        (Deleted(version(4)), "StaleToken"),
        (Present(version(4)), "StaleToken"),
        (Present(Version::legacy(9)), "StaleToken"),
    ] {
        let spec = json!({"path": "db", "deletionPolicy": "Delete"});
        assert_eq!(outcome(spec, synced("db", 5), &[("db", state)]).1, expected);
    }
}

#[test]
fn a_denial_does_not_depend_on_the_store() {
    for state in [Present(version(1)), Deleted(version(1)), Absent, AWAY] {
        let store = [("ns/prod-b/db", state), ("db", AWAY)];
        for spec in
            [json!({"path": "ns/prod-b/db"}), json!({"path": "db", "sources": [{"path": "ns/prod-b/db"}]})]
        {
            assert_eq!(outcome(spec, synced("ns/prod-b/db", 1), &store).1, "AccessDenied");
        }
    }
}

#[test]
fn a_bad_spec_is_refused_before_the_store_is_asked() {
    for (spec, expected) in [
        (json!({"path": "a/../b"}), "InvalidSpec"),
        (json!({"path": "db", "secretName": "../other"}), "InvalidSpec"),
        (json!({"path": "db", "secretType": "kubernetes.io/service-account-token"}), "ForbiddenSecretType"),
    ] {
        assert_eq!(outcome(spec, json!(null), &[("db", AWAY)]).1, expected);
    }
}

#[test]
fn sealed_values_read_no_default_path_and_outlast_a_deleted_source() {
    let store = [("ns/prod/db", Present(version(1))), ("db", Deleted(version(2)))];
    for (mut spec, expected) in [
        (json!({}), ("", "Sync")),
        (json!({"path": "ns/prod/db"}), ("ns/prod/db", "Sync 1")),
        (json!({"sources": [{"path": "db"}], "deletionPolicy": "Delete"}), ("db", "Sync 2")),
        (json!({"sources": [{"path": "other"}]}), ("other", "AccessDenied")),
        (json!({"secretType": "kubernetes.io/service-account-token"}), ("", "ForbiddenSecretType")),
    ] {
        spec["sealed"] = json!({"k": "x"});
        let (path, intent) = outcome(spec, json!(null), &store);
        assert_eq!((&*path, &*intent), expected);
    }
}
