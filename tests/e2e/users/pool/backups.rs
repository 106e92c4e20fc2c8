//! Backups that take themselves, to a real S3 server and to a directory.

use std::{path::Path, time::Duration};

use hsm_harness::{ControlPlane, S3, free_port, stays};
use rustix::process::Signal;

use super::*;
use crate::support::{Run, await_metric, await_silence, erase, secret_with};

/// Longer than the operator gathers changes for.
const TIME_FOR_ONE: Duration = Duration::from_secs(4);

async fn back_up_to(f: &Fixture, settings: Value) {
    f.patch(&f.device(), json!({"spec": {"backup": settings}})).await;
}

/// Gives its name.
async fn await_backup(f: &Fixture, secrets: usize) -> String {
    let is_it =
        |status: &Value| status["backup"]["secrets"] == secrets && status["backup"]["upToDate"] == true;
    f.await_pool(&format!("a backup has {secrets} secrets"), is_it).await["backup"]["name"]
        .as_str()
        .unwrap()
        .into()
}

async fn await_condition(f: &Fixture, kind: &str, part: &str) {
    let says = |status: &Value| condition(&json!({"status": status}), kind).to_string().contains(part);
    f.await_pool(&format!("{kind} says {part}"), says).await;
}

async fn restore(f: &Fixture, arguments: &str) -> Run {
    let mut command = f.plugin(&format!("restore -i key.txt {arguments}"));
    command.envs(S3::KEYS);
    Run::of(command, b"").await
}

fn files(directory: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(
        directory.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

#[tokio::test]
async fn everything_comes_back_from_the_bucket_and_the_age_key() {
    let (mut s3, metrics) = (S3::start().await, free_port());
    let builder =
        Fixture::prepare(OPERATOR, &["a"]).await.arg(format!("--metrics-bind-address=127.0.0.1:{metrics}"));
    let mut f = builder.arg("--metrics-secure=false").start_ready().await;
    for (path, value) in
        [("x", "first-value"), ("x", "second-value"), ("team/gone", "deleted-value"), ("team/y", "1")]
    {
        f.write(path, value).await;
    }
    erase(&f, "team/gone").await;
    // Other tests' HSMSecrets are in this cluster too.
    let doctor = format!("doctor --for {}", f.tenant());
    await_condition(&f, "Unprotected", "OneCopyNoBackup").await;
    await_metric(metrics, r#"hsm_store_unprotected{device="lab"} 1"#).await;
    f.hsm(&doctor).await.says("one copy and no automatic backup");

    let (url, recipient) = (s3.url("lab/main"), f.age_key("key.txt").await);
    back_up_to(
        &f,
        json!({"recipients": [recipient], "url": url, "credentialsSecret": {"name": "bucket"}, "keep": 1}),
    )
    .await;
    await_condition(&f, "BackupFailing", "there is no Secret").await;
    f.apply(secret_with(&f.namespace, "bucket", &[S3::KEYS[0], (S3::KEYS[1].0, "wrong")])).await;
    await_condition(&f, "BackupFailing", "SignatureDoesNotMatch").await;
    await_metric(metrics, r#"hsm_backup_failing{device="lab"} 1"#).await;
    f.apply(secret_with(&f.namespace, "bucket", &S3::KEYS.map(|(name, key)| (name, format!("{key}\n")))))
        .await;
    let first = await_backup(&f, 2).await;
    await_metric(metrics, r#"hsm_backup_up_to_date{device="lab"} 1"#).await;
    f.hsm(&doctor).await.says("has 2 secrets and is up to date").hides("one copy");
    let stored = s3.request("GET", &format!("/lab/main/{first}")).await.unwrap();
    assert!(stored.starts_with("age-encryption.org/") && !stored.contains("team/"));

    await_silence(&f).await;
    let audit = f.operator_audit().from_now();
    f.restart().await;
    stays(TIME_FOR_ONE, "a restart writes no backup", async || {
        s3.keys().await == [format!("lab/main/{first}")]
    })
    .await;
    assert!(
        !audit.events().iter().any(|event| ["patch", "update"].contains(&&*event.verb)),
        "{:?}",
        audit.events()
    );

    // A destination that hangs holds up nothing else.
    s3.process.signal(Signal::STOP);
    for value in ["typo", "another-typo", "third-value"] {
        f.write("x", value).await;
    }
    f.await_pool("the backup lags", |status| status["backup"]["upToDate"] == false).await;
    f.sync("x").await;
    f.await_value("x", "third-value").await;
    s3.process.signal(Signal::CONT);
    let last = await_backup(&f, 2).await;
    assert_eq!(s3.keys().await, [format!("lab/main/{last}")]);
    let (changes, log) = (f.hsm("history").await.text(), f.operator.log());
    assert!(
        log.matches(" backup name=").count() == 2 && !log.contains("X-Amz") && !log.contains(S3::KEYS[1].1)
    );

    let (key, spec) = (
        std::fs::read(f.home.path().join("key.txt")).unwrap(),
        f.get(&f.device()).await.unwrap()["spec"].take(),
    );
    drop(f);
    let elsewhere = ControlPlane::start();
    let builder = Fixture::prepare_on(&elsewhere, OPERATOR, &["spare"]).await;
    builder.cluster.apply(secret_with(&builder.namespace, "bucket", &S3::KEYS)).await;
    let f = builder.device_field("backup", spec["backup"].clone()).start_ready().await;
    f.file("key.txt", key);
    stays(TIME_FOR_ONE, "a blank store leaves the bucket alone", async || s3.keys().await.len() == 1).await;
    f.hsm(&format!("restore -i key.txt {url}")).await.fails("AWS_ACCESS_KEY_ID");
    restore(&f, &s3.url("lab")).await.fails("no backup at that URL");
    restore(&f, &format!("{url} --path tea")).await.fails("nothing at or under tea");
    restore(&f, &format!("{url} --path team/")).await.says("team/y restored").hides("x restored");

    // The store is half restored, and keeps one backup: its own must not push the whole one out.
    let partial = await_backup(&f, 1).await;
    assert_eq!(s3.keys().await.len(), 2);
    f.await_pool("a note names the whole one", |status| status["notes"].to_string().contains(&last)).await;
    restore(&f, &s3.url(&format!("lab/main/{partial}"))).await.says("0 secrets changed");
    restore(&f, &url).await.says("x restored");
    assert_eq!(f.hsm("history").await.text(), changes);
    f.hsm("rollback team/gone").await.text();
    f.hsm(&format!("rollback x --to {}", history(&f, "x", "version").await[4])).await.text();
    assert_eq!([f.value("team/gone").await, f.value("x").await], ["deleted-value", "first-value"]);
}

#[tokio::test]
async fn no_damaged_or_new_store_pushes_the_last_good_backup_out() {
    let ((builder, tokens), directory) = (strict(&["a"]).await, tempfile::tempdir().unwrap());
    let (mut f, place) = (builder.start_ready().await, directory.path().join("back ups"));
    for path in ["x", "y", "z"] {
        f.write(path, &path.repeat(1200)).await;
    }
    let url = format!("file://{}", place.display()).replace(' ', "%20");
    let mut settings = json!({"recipients": ["age1typo"], "url": url, "keep": 1});
    back_up_to(&f, settings.clone()).await;
    await_condition(&f, "BackupFailing", "not an age public key").await;
    settings["recipients"][0] = f.age_key("key.txt").await.into();
    back_up_to(&f, settings.clone()).await;
    await_condition(&f, "BackupFailing", "cannot list the directory").await;
    std::fs::create_dir(&place).unwrap();
    let rotten = await_backup(&f, 3).await;

    // A backup that no longer reads back is replaced when the operator starts.
    std::fs::write(place.join(&rotten), "rot").unwrap();
    restore(&f, &url).await.fails("other bytes");
    f.restart().await;
    f.await_pool("it is written again", |status| status["backup"]["name"] != rotten).await;
    let good = await_backup(&f, 3).await;
    restore(&f, &url).await.says("x unchanged");

    tokens[0].damage(&tokens[0].full_page().unwrap(), |bytes| bytes[600] ^= 1).unwrap();
    f.restart().await;
    await_condition(&f, "BackupFailing", "StoreIncomplete").await;
    f.await_event("BackupFailing").await;
    // Nor once the loss is accepted.
    f.hsm("devices check a --accept-loss").await.text();
    let lossy = await_backup(&f, 2).await;
    assert!(files(&place).contains(&good) && files(&place).contains(&lossy));

    let other = Fixture::start(OPERATOR).await;
    other.write("x", "of another store").await;
    back_up_to(&other, settings).await;
    await_backup(&other, 1).await;
    restore(&f, &url).await.fails("several stores");
    restore(&f, &format!("{url}/{good}")).await.says("1 secret changed");
}
