//! Takes a sealed canary, and the key that opens it, down their error paths.

use std::process::Command;

use reqwest::Method;

use super::{KEY, VALUE, hunt::Hunt};
use crate::support::*;

/// Gives the private key, as a backup has it.
pub async fn values_and_keys(hunt: &Hunt) -> String {
    let (f, tenant) = (&hunt.f, hunt.f.tenant());
    let recipient = hunt.run("sealing-key create --accept-single-copy", "").await.text().trim().to_owned();
    let manifest =
        hunt.run(&format!("seal sealed --for {tenant} --from-file {KEY}=- -o json"), VALUE).await.json();
    f.await_ready(&f.apply(manifest.clone()).await, None).await;
    let text = &manifest["spec"]["sealed"][KEY];
    let mut age = Command::new("sh");
    age.args(["-c", &format!("age -r {recipient} | base64")]);
    let unbound =
        hsm_harness::run(age, format!("hsm.j5t.io/sealed/v1 HSMSecret/{VALUE}/{VALUE}/{VALUE}\n").as_bytes())
            .await
            .unwrap();
    for (name, spec, reason) in [
        ("moved", json!({"sealed": {KEY: text}}), "SealedForAnother"),
        ("sealed", json!({"sealed": {KEY: unbound}}), "SealedForAnother"),
        (
            "sealed",
            json!({"sealed": {KEY: text.as_str().map(|text| &text[..text.len() - 4])}}),
            "SealedValueInvalid",
        ),
        (
            "sealed",
            json!({"sealed": {KEY: text}, "template": {"data": {"out": "{{ password | fromjson }}"}}}),
            "TemplateError",
        ),
        ("sealed", json!({"path": format!("_sealing-keys/{recipient}")}), "AccessDenied"),
    ] {
        f.await_ready(&f.hsm_secret(tenant, name, spec).await, Some(reason)).await;
    }
    for text in [VALUE, &unbound] {
        hunt.refused(
            f.admin
                .request(Method::POST, "hsm/reseal")
                .json(&json!({"namespace": tenant, "name": "sealed", "sealed": {KEY: text}})),
        )
        .await;
    }
    hunt.run("sealing-key rotate --accept-single-copy", "").await.says("age1");
    hunt.run("seal --reseal -", &manifest.to_string()).await.says("YWdl");
    hunt.run("seal --merge-into - --from-literal k=1", &format!("k: [{VALUE}")).await.fails("not valid YAML");
    let backup_key = f.age_key("hunt.txt").await;
    hunt.run(&format!("backup hunt.age -r {backup_key}"), "").await.text();
    for line in [
        format!("sealing-key retire {recipient} --force"),
        "sealing-key list -o json".into(),
        "history".into(),
    ] {
        hunt.run(&line, "").await.text();
    }
    let dump: hsm_rest::Dump = serde_json::from_value(f.admin.get("hsm/backup").await.data(200)).unwrap();
    let records = dump.records.iter().chain(&dump.history).map(|record| record.0.expose());
    assert!(
        records.clone().count() > 0
            && records.clone().all(|record| find_leak(record, &[b"AGE-SECRET-KEY".into()]).is_none())
    );

    let identities = hsm_secrets::backup::Identities { identity: vec![f.home.path().join("hunt.txt")] };
    let backup = hsm_secrets::backup::Backup::open(
        &std::fs::read(f.home.path().join("hunt.age")).unwrap(),
        &identities,
    )
    .unwrap();
    let record = backup.records.iter().find(|record| record.path().as_str().ends_with(&recipient)).unwrap();
    String::from_utf8(record.content().unwrap().data["identity"].expose().into()).unwrap()
}

/// As age spells it, and its 32 bytes.
pub fn forms_of(key: &str) -> [Vec<u8>; 3] {
    [key.into(), key.to_lowercase().into(), bech32::decode(key).unwrap().1]
}
