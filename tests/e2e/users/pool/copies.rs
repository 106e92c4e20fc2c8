//! A mirror that was made with `cp -r`, and so has the id of its original.

use super::*;

/// Both hold `x` as "old", and then `b` is unplugged and misses "acknowledged".
async fn with_a_copy_that_missed_a_write() -> Fixture {
    let f = Fixture::prepare(OPERATOR, &["a"]).await.start_ready().await;
    f.write("x", "old").await;
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r").arg(f.token("a").path()).arg(f.token("b").in_drawer());
    run(copy, b"").await.unwrap();
    f.plug(&["b"]).await;
    f.await_in_sync(&["a", "b"]).await;
    f.unplug(&["b"]).await;
    assert_eq!(f.write("x", "acknowledged").await, 1);
    f
}

async fn assert_kept_as_conflict(f: &Fixture, value: &str) {
    f.await_in_sync(&["a", "b"]).await;
    let status = f.await_pool("the conflict", |status| status["conflicts"][0].is_string()).await;
    let [conflict] = &status["conflicts"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!(f.value(conflict.as_str().unwrap()).await, value);
}

#[tokio::test]
async fn a_copy_with_an_unrelated_offline_write_does_not_pass_as_up_to_date() {
    let f = with_a_copy_that_missed_a_write().await;
    offline(&f.token("b"), "put", &["y", "--from-literal", "k=offline"]).await;
    f.unplug(&["a"]).await;
    f.plug(&["b"]).await;
    assert_eq!(f.admin.get(&route_of("x")).await.status, 503);
    f.await_ready(&f.pool(), Some("StaleToken")).await;

    // Nor does a write that begins on the copy hide the one that it missed.
    f.write("x", "later").await;
    f.plug(&["a"]).await;
    assert_kept_as_conflict(&f, "acknowledged").await;
    f.unplug(&["b"]).await;
    assert_eq!([f.value("x").await, f.value("y").await], ["later", "offline"]);
}

#[tokio::test]
async fn an_offline_write_to_the_same_path_of_a_copy_is_a_conflict() {
    let f = with_a_copy_that_missed_a_write().await;
    offline(&f.token("b"), "put", &["x", "--from-literal", "k=offline"]).await;
    f.plug(&["b"]).await;
    assert_kept_as_conflict(&f, "acknowledged").await;
    assert_eq!(f.value("x").await, "offline");
}
