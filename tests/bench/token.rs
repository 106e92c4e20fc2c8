//! What the token is asked to do, call by call.

use hsm_harness::{ControlPlane, Fixture};
use serde_json::json;
use strict_token::{Call, Profile, StrictToken};

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup::{self, SERIAL},
};

const PICO: Profile = Profile::Card;

pub async fn measure(report: &mut Report) {
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, OPERATOR, &[]).await;
    let (token, module) = (builder.tokens.get(SERIAL), strict_token::module_path().unwrap());
    let strict = StrictToken::create(token.path(), PICO, "bench").unwrap();
    let before = strict.counts().unwrap();
    setup::import(&token, &module, Profile::PIN, setup::secrets(&builder.tenants[0], 1000)).await;
    let (created, held) =
        (strict.counts().unwrap().since(&before).of(Call::CreateObject), strict.objects().len() as u64);
    report.row(
        "Objects created by importing 1000",
        format!("{created}, and {held} are held"),
        "2 x those held",
        created <= 2 * held,
    );

    let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hsm-pin", "namespace": builder.namespace}});
    builder.cluster.patch(&pin, json!({"stringData": {"pin": Profile::PIN}})).await;
    let builder = builder
        .device_field("pkcs11.libraryPath", json!(module))
        .device_field("namespaceQuota.bytes", json!(0));
    let fixture = builder.start().await;
    let name = setup::name(0);
    fixture.hsm_secret(fixture.tenant(), &name, json!({})).await;
    fixture.await_secret(fixture.tenant(), &name, &setup::data(&name)).await;

    let before = strict.counts().unwrap();
    for index in 0..20 {
        assert!(setup::can_read(&fixture, &setup::name(index)).await);
    }
    let reads = strict.counts().unwrap().since(&before);
    let calls = reads.of(Call::GetAttributeValue) + reads.of(Call::FindObjectsInit);
    report.row("Token calls for a read", calls.to_string(), "0", calls == 0);
    let (mut creates, mut destroys) = (Samples::default(), Samples::default());
    for index in 1..=9 {
        let before = strict.counts().unwrap();
        setup::change(&fixture, &setup::name(index * 100), &"n".repeat(24)).await;
        let calls = strict.counts().unwrap().since(&before);
        creates.0.push(calls.of(Call::CreateObject) as f64);
        destroys.0.push(calls.of(Call::DestroyObject) as f64);
    }
    // The pages of the record, of the commit mark, and of the history.
    let met = creates.percentile(100) <= 3.0 && destroys.percentile(100) <= 3.0;
    report.row(
        "Token calls for an update",
        format!("{creates:.0} creates, {destroys:.0} destroys"),
        "one of each for a page touched",
        met,
    );
}
