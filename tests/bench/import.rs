//! `kubectl hsm import` of 3,000 against a restore of the same, each onto a blank SoftHSM token, with default limits.

use std::time::Instant;

use hsm_harness::{ControlPlane, Fixture};
use serde_json::Value;

use crate::{
    OPERATOR,
    report::{Report, Samples},
    setup,
};

const SECRETS: usize = 3000;

/// The seconds that the command takes, and those of the manager's processor time.
async fn timed(fixture: &Fixture, line: &str) -> [f64; 2] {
    let (started, before) = (Instant::now(), setup::cpu_seconds(fixture.operator.id()));
    let run = fixture.hsm(line).await;
    let taken = [started.elapsed().as_secs_f64(), setup::cpu_seconds(fixture.operator.id()) - before];
    run.says(&format!("{SECRETS} secrets"));
    assert_eq!(fixture.admin.get("hsm/secrets").await.data(200)["total"], SECRETS);
    taken
}

pub async fn measure(repeats: usize, report: &mut Report) {
    let plane = ControlPlane::start();
    let blank = async || Fixture::prepare_on(&plane, OPERATOR, &["a"]).await.start_ready().await;
    let names = (0..SECRETS).map(setup::name);
    let secrets =
        Value::from_iter(names.map(|name| (format!("apps/{name}"), Value::from_iter(setup::data(&name)))));
    let mut rounds = Vec::new();
    for _ in 0..repeats {
        let (first, second) = (blank().await, blank().await);
        let import =
            timed(&first, &format!("import {}", first.file("secrets.json", secrets.to_string()))).await;
        first.hsm(&format!("backup all.age --recipient {}", first.age_key("key.txt").await)).await.text();
        let home = first.home.path().display();
        rounds.push([
            import,
            timed(&second, &format!("restore {home}/all.age --identity {home}/key.txt")).await,
        ]);
    }
    for (index, measure) in ["Import of 3000", "The manager's processor time for it"].into_iter().enumerate()
    {
        let [import, restore] =
            [0, 1].map(|verb| rounds.iter().map(|round| round[verb][index]).collect::<Samples>());
        let ratio = import.over(&restore);
        report.row(
            measure,
            format!("{ratio} x: {import} s; a restore {restore} s"),
            "2 x",
            ratio.median() <= 2.0,
        );
    }
}
