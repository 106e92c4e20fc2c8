//! The cold sync of sealed HSMSecrets, against that of stored ones.

use std::time::Instant;

use futures::{StreamExt, stream};
use hsm_crds::HSMSecret;
use hsm_harness::{ControlPlane, Fixture, Run};
use serde_json::json;
use strict_token::{Call, StrictToken};

use crate::{
    report::{Report, Samples},
    setup::{self, SERIAL},
};

const COUNT: usize = 1000;
/// Room for about 300 of the stored ones.
const TOKEN_BYTES: usize = 48 << 10;

/// Gives the seconds from the start of the process until all are Ready, and the token calls of the sync itself.
async fn cold_sync(fixture: &mut Fixture, resources: Vec<HSMSecret>) -> (f64, u64) {
    let (cluster, tenant) = (fixture.cluster.clone(), fixture.tenant().to_owned());
    fixture.operator.kill();
    let api = cluster.api::<HSMSecret>(&tenant);
    let create = async |resource| drop(api.create(&Default::default(), &resource).await.unwrap());
    stream::iter(resources).for_each_concurrent(32, create).await;
    let (mut progress, all_ready) = setup::watch_readiness(&cluster, &tenant, COUNT).await;
    let (token, started) = (StrictToken::open(fixture.token(SERIAL).path()), Instant::now());
    fixture.restart().await;
    // The token is open by then.
    progress.wait_for(|ready| *ready > 0).await.unwrap();
    let opened = token.counts().unwrap();
    let seconds = (all_ready.await.unwrap() - started).as_secs_f64();
    let calls = token.counts().unwrap().since(&opened);
    setup::verify(&cluster, &tenant, COUNT, None).await;
    (seconds, calls.total() - crate::steady::PROBE.iter().map(|call: &Call| calls.of(*call)).sum::<u64>())
}

async fn run(is_sealed: bool) -> (f64, u64) {
    let plane = ControlPlane::start();
    let mut fixture = setup::prepare(&plane, 0, true).await.start_ready().await;
    let tenant = fixture.tenant().to_owned();
    let secrets = (0..COUNT).map(setup::name).map(|name| {
        let data = serde_json::Value::from_iter(setup::data(&name));
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": tenant}, "stringData": data})
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(secrets)}).to_string();
    let import = async || Run::of(fixture.plugin("import -"), list.as_bytes()).await;
    let resources = if is_sealed {
        let limited = json!({"spec": {"pkcs11": {"maxBytes": TOKEN_BYTES, "pageBytes": 1024}, "namespaceQuota": {"bytes": 0}}});
        fixture.patch(&fixture.device(), limited).await;
        fixture.restart().await;
        fixture.await_token(SERIAL, "Ready").await;
        Run::of(fixture.plugin("import - --dry-run"), list.as_bytes()).await.fails("fit");
        fixture.hsm("sealing-key create --accept-single-copy").await.text();
        serde_saphyr::from_multiple(&Run::of(fixture.plugin("seal"), list.as_bytes()).await.text()).unwrap()
    } else {
        import().await.text();
        (0..COUNT).map(|index| HSMSecret::new(&setup::name(index), Default::default())).collect()
    };
    cold_sync(&mut fixture, resources).await
}

pub async fn measure(repeats: usize, report: &mut Report) {
    let (mut stored, mut sealed, mut calls) = (Samples::default(), Samples::default(), 0);
    for _ in 0..repeats {
        stored.0.push(run(false).await.0);
        let (seconds, token_calls) = run(true).await;
        sealed.0.push(seconds);
        calls += token_calls;
    }
    let ratio = sealed.over(&stored);
    report.row(
        &format!("Cold sync of {COUNT} sealed, on a token of {} KiB", TOKEN_BYTES >> 10),
        format!(
            "{ratio} x: {sealed} s against {stored} s for stored ones; {calls} token calls but the probe's"
        ),
        "1.15 x, and no call",
        ratio.median() <= 1.15 && calls == 0,
    );
}
