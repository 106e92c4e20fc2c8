//! A write can land while a restore is under way, as that of a push which waited for the backup's store.

use std::time::Duration;

use hsm_harness::stays;
use reqwest::Method;
use strict_token::{Call, Effect, Profile, StrictToken, module_path};

use crate::support::*;

#[tokio::test]
async fn a_restore_judges_a_path_again_when_a_write_overtakes_it() {
    let lost = prepare().await.start_ready().await;
    for path in ["alone", "differs", "same"] {
        lost.admin.put(path, json!({"k": "saved"})).await.data(201);
    }
    let dump = lost.admin.get("hsm/backup").await.data(200);

    let builder = prepare().await;
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Card).unwrap();
    let f = builder.device_field("pkcs11.libraryPath", json!(module_path().unwrap())).start_ready().await;
    f.admin.put("first", json!({"k": "1"})).await.data(201);
    let creates = || token.counts().unwrap().of(Call::CreateObject);
    let before = creates();
    token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    let writes = async {
        tokio::join!(f.admin.put("differs", json!({"k": "new"})), f.admin.put("same", json!({"k": "saved"})))
    };
    let restore = async {
        eventually("the token hangs", async || creates() > before).await;
        let release = async {
            // Meanwhile the restore finds the paths absent, and queues behind the writes.
            stays(Duration::from_secs(1), "the token hangs", async || token.faults().hung).await;
            token.set_faults(|faults| faults.hung = false).unwrap();
        };
        let request = json!({"storeId": dump["storeId"], "records": dump["records"]});
        tokio::join!(f.admin.send(Method::POST, "hsm/restore", request), release).0
    };
    let (_, reply) = tokio::join!(writes, restore);

    let restored = reply.data(200);
    let paths = restored["paths"].as_array().unwrap();
    assert!(paths.iter().all(|path| path["error"].is_null()), "{restored}");
    let outcome = |index: usize| (paths[index]["written"] == true, paths[index]["undecided"] == true);
    assert_eq!([0, 1, 2].map(outcome), [(true, false), (false, true), (false, false)], "{restored}");
}
