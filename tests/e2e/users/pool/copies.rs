//! A mirror that was made with `cp -r`, and so has the id of its original.

use super::*;

/// Both hold `x` as "old", and then `b` is unplugged and misses "acknowledged".
async fn with_a_copy_that_missed_a_write() -> Lab {
    let lab = Lab::of(Fixture::prepare(OPERATOR, &["a"]).await).await;
    lab.write("x", "old").await;
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r").arg(lab.token("a").path()).arg(lab.token("b").in_drawer());
    run(copy, b"").await.unwrap();
    lab.plug(&["b"]).await;
    lab.await_in_sync(&["a", "b"]).await;
    lab.unplug(&["b"]).await;
    assert_eq!(lab.write("x", "acknowledged").await, 1);
    lab
}

async fn assert_kept_as_conflict(lab: &Lab, value: &str) {
    lab.await_in_sync(&["a", "b"]).await;
    let status = lab.await_pool("the conflict", |status| status["conflicts"][0].is_string()).await;
    let [conflict] = &status["conflicts"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!(lab.value(conflict.as_str().unwrap()).await, value);
}

#[tokio::test]
async fn a_copy_with_an_unrelated_offline_write_does_not_pass_as_up_to_date() {
    let lab = with_a_copy_that_missed_a_write().await;
    offline(&lab.token("b"), "put", &["y", "--from-literal", "k=offline"]).await;
    lab.unplug(&["a"]).await;
    lab.plug(&["b"]).await;
    assert_eq!(lab.admin.get(&route_of("x")).await.status, 503);
    lab.await_ready(&lab.pool(), Some("StaleToken")).await;

    // Nor does a write that begins on the copy hide the one that it missed.
    lab.write("x", "later").await;
    lab.plug(&["a"]).await;
    assert_kept_as_conflict(&lab, "acknowledged").await;
    lab.unplug(&["b"]).await;
    assert_eq!([lab.value("x").await, lab.value("y").await], ["later", "offline"]);
}

#[tokio::test]
async fn an_offline_write_to_the_same_path_of_a_copy_is_a_conflict() {
    let lab = with_a_copy_that_missed_a_write().await;
    offline(&lab.token("b"), "put", &["x", "--from-literal", "k=offline"]).await;
    lab.plug(&["b"]).await;
    assert_kept_as_conflict(&lab, "acknowledged").await;
    assert_eq!(lab.value("x").await, "offline");
}
