//! Saves to a real API server, over a connection that loses requests and replies.

use std::{io, sync::Arc};

use hsm_harness::ControlPlane;
use hsm_proto::Value;
use kube::{Api, Client, client::Body};
use parking_lot::Mutex;

use super::{secret::Document, *};

#[derive(Clone, Copy, PartialEq)]
enum Loses {
    Nothing,
    Request,
    Reply,
}

fn lossy(client: Client, loses: Arc<Mutex<Loses>>) -> Client {
    let send = move |request: http::Request<Body>| {
        let (client, loses) = (client.clone(), *loses.lock());
        async move {
            if loses == Loses::Request {
                return Err(io::Error::other("the request was lost"));
            }
            let reply = client.send(request).await.unwrap();
            if loses == Loses::Reply { Err(io::Error::other("the reply was lost")) } else { Ok(reply) }
        }
    };
    Client::new(tower::service_fn(send), "default")
}

async fn admit(state: &StateSecret, serial: &str) -> Result<bool, StateError> {
    state.modify(|state| state.members.insert(serial.into(), Member::default()));
    state.save().await
}

#[tokio::test]
async fn an_unanswered_save_is_told_from_another_managers() {
    let plane = ControlPlane::start_without_crds();
    let cluster = plane.connect().await;
    let (namespace, loses) = (cluster.namespace("state").await, Arc::new(Mutex::new(Loses::Nothing)));
    let load = async |client| StateSecret::load(Api::namespaced(client, &namespace), "lab").await.unwrap();
    let state = load(lossy(cluster.client.clone(), loses.clone())).await;

    // The Secret is left holding "b", which is neither the last save confirmed nor the last one tried.
    for (serial, loss) in
        [("a", Loses::Nothing), ("b", Loses::Reply), ("c", Loses::Request), ("d", Loses::Nothing)]
    {
        *loses.lock() = loss;
        let saved = admit(&state, serial).await;
        assert_eq!(saved.is_ok(), loss == Loses::Nothing, "{serial}: {saved:?}");
    }
    assert!(!state.superseded.get());

    let other = load(cluster.client.clone()).await;
    assert_eq!(other.read(|state| state.members.len()), 4);
    admit(&other, "e").await.unwrap();
    assert!(matches!(admit(&state, "f").await, Err(StateError::Superseded(_))));
    assert!(state.superseded.get());
    assert_eq!(load(cluster.client.clone()).await.read(PoolState::clone), other.read(PoolState::clone));
}

/// Format 1 wrote its file after a PIN rotation. That of format 2 is the same state with a displaced PIN. Every later
/// release must read them: never regenerate them.
#[test]
fn the_state_of_each_format_is_read_whole() {
    fn contains(again: &serde_json::Value, saved: &serde_json::Value) -> bool {
        let Some(fields) = saved.as_object() else { return again == saved };
        fields.iter().all(|(name, field)| contains(&again[name], field))
    }
    for (format, displaced) in [(1, 0), (2, 1)] {
        let path = format!("tests/token/fixtures/pool-state-v{format}.json");
        let saved = std::fs::read(hsm_harness::repo_path(&path)).unwrap();
        let document = Document::parse(&Value::new(saved.clone())).unwrap();
        let pins = &document.pool.pins["a"];
        assert_eq!(pins.working, Some(StoredPin(hsm_proto::Pin::new("777777"))));
        assert_eq!(pins.displaced.len(), displaced);
        assert_eq!(document.marks.high_water().highest_clock(), document.marks.clock);
        assert!(contains(&serde_json::json!(document), &serde_json::from_slice(&saved).unwrap()));
    }
}

#[test]
fn only_a_state_with_displaced_pins_or_copies_to_count_has_format_2() {
    let saved = std::fs::read(hsm_harness::repo_path("tests/token/fixtures/pool-state-v1.json")).unwrap();
    let Document { mut pool, marks, .. } = Document::parse(&Value::new(saved)).unwrap();
    let written = |pool: &PoolState| serde_json::json!(Document::new(1, pool.clone(), marks.clone()));
    let parse = |json: &serde_json::Value| Document::parse(&Value::new(json.to_string()));
    assert_eq!(written(&pool)["format"], 1);

    let mut json = written(&pool);
    json["marks"]["members"]["a"]["countAt"] = 7.into();
    assert_eq!(serde_json::json!(Document::new(1, pool.clone(), parse(&json).unwrap().marks))["format"], 2);

    let pins = pool.pins.get_mut("a").unwrap();
    pins.begin_change(&hsm_proto::Pin::new("888888"));
    pins.accepted(&hsm_proto::Pin::new("777777"));
    let mut json = written(&pool);
    assert_eq!((&json["format"], parse(&json).unwrap().pool), (&2.into(), pool));
    json["format"] = 3.into();
    assert!(parse(&json).is_none());
}
