//! A store of more than one batch is mirrored, backed up and restored in batches, and whole.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_store_of_many_batches_is_mirrored_backed_up_and_restored() {
    let builder = Fixture::prepare(crate::OPERATOR, &["a"]).await;
    let small = (0..2500).map(|number| (format!("small/{number}"), json!({"k": number.to_string()})));
    let large =
        (0..5).map(|number| (format!("large/{number}"), json!({"k": number.to_string().repeat(800_000)})));
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, Value::Object(small.chain(large).collect()).to_string()).unwrap();
    builder.tokens.get("a").run("import", &[file.path().to_str().unwrap()]).await.unwrap();
    let f = builder.start_ready().await;
    let reply = f.admin.get("hsm/backup").await;
    assert_eq!(reply.headers["transfer-encoding"], "chunked");
    let dump = reply.data(200);
    assert_eq!(dump["records"].as_array().unwrap().len(), 2505);

    f.tokens.create("b").await;
    f.await_token("b", "Ready").await;
    f.hsm("mirror sync").await.text();
    f.token("a").unplug();
    f.await_token("a", "Lost").await;
    assert!(f.admin.get("hsm/backup").await.data(200)["records"] == dump["records"], "the mirror differs");

    // Five short records, which the manager cannot compare with the five long ones all at once.
    let other = Fixture::start(crate::OPERATOR).await;
    for number in 0..5 {
        other.admin.put(&format!("large/{number}"), json!({"k": "short"})).await.data(201);
    }
    let short = other.admin.get("hsm/backup").await.data(200);
    let request = json!({"storeId": short["storeId"], "records": short["records"], "force": true});
    let restored = f.admin.send(Method::POST, "hsm/restore", request).await.data(200);
    assert_eq!(
        restored["paths"].as_array().unwrap().iter().filter(|path| path["written"] == true).count(),
        5
    );
    assert_eq!(f.admin.get(&route_of("large/4")).await.data(200)["data"], encoded(&[("k", "short")]));
}
