//! From the start of the process until every HSMSecret is Ready. Each run has a control plane of its own.

use std::time::Instant;

use futures::{StreamExt, stream};
use hsm_crds::HSMSecret;
use hsm_harness::ControlPlane;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;

use crate::{
    report::{Report, Samples},
    setup::{self, SecretWatcher},
};

const CONCURRENCIES: [usize; 4] = [16, 32, 64, 128];

/// What the operator wrote for one HSMSecret, for the bare client to write for all.
#[derive(Clone)]
struct Model {
    secret: Secret,
    resource: HSMSecret,
}

struct Measurement {
    seconds: f64,
    cpu: f64,
    control_plane_cpu: f64,
    memory: f64,
    agent_memory: f64,
    writes_each: f64,
    urgent_millis: f64,
    backlog_then: f64,
    model: Model,
}

async fn operator(count: usize) -> Measurement {
    let plane = ControlPlane::start();
    let builder = setup::prepare(&plane, count, false).await;
    let (cluster, tenant, last) =
        (builder.cluster.clone(), builder.tenants[0].clone(), setup::name(count - 1));
    let mut watcher = SecretWatcher::start(&cluster, &tenant, &format!("metadata.name={last}")).await;
    let (mut progress, all_ready) = setup::watch_readiness(&cluster, &tenant, count).await;

    let (started, cpu_before) = (Instant::now(), setup::control_plane_seconds(&plane));
    let fixture = builder.start().await;
    // The last in the queue, while most of the queue is still ahead of it.
    progress.wait_for(|ready| *ready >= count / 10).await.unwrap();
    let acknowledged = setup::change(&fixture, &last, "urgent").await;
    let urgent = watcher.sees("urgent").await.saturating_duration_since(acknowledged);
    let backlog_then = (count - *progress.borrow()) as f64;
    let seconds = (all_ready.await.unwrap() - started).as_secs_f64();

    let control_plane_cpu = setup::control_plane_seconds(&plane) - cpu_before;
    let (manager, first) = (fixture.operator.id(), setup::name(0));
    // The last one has been changed as well, so it is not counted.
    let writes = fixture.operator_audit().writes();
    let run = Measurement {
        seconds,
        cpu: setup::cpu_seconds(manager) + setup::cpu_seconds(fixture.operator.children()[0]),
        control_plane_cpu,
        memory: setup::peak_memory(manager),
        agent_memory: setup::peak_memory(fixture.operator.children()[0]),
        writes_each: writes.iter().filter(|write| write.namespace == tenant && write.name != last).count()
            as f64
            / (count - 1) as f64,
        urgent_millis: urgent.as_secs_f64() * 1e3,
        backlog_then,
        model: Model {
            secret: cluster.api(&tenant).get(&first).await.unwrap(),
            resource: cluster.api(&tenant).get(&first).await.unwrap(),
        },
    };
    setup::verify(&cluster, &tenant, count, Some(&last)).await;
    run
}

/// It knows every value and UID beforehand, watches nothing, and has only to write. Gives its time, and
/// the control plane's processor time.
async fn floor(count: usize, concurrency: usize, model: &Model) -> (f64, f64) {
    let plane = ControlPlane::start();
    let mut builder = setup::prepare(&plane, count, false).await;
    // The API server does less for an administrator: no RBAC, and no flow control.
    let kubeconfig = builder.account().await.kubeconfig.clone();
    let (cluster, tenant) = (&builder.cluster, &builder.tenants[0]);
    let bare = cluster.acting_as(&kubeconfig).await;
    let (secrets, resources) = (bare.api::<Secret>(tenant), bare.api::<HSMSecret>(tenant));
    let owners = resources.list_metadata(&ListParams::default()).await.unwrap().items;
    let (_, all_ready) = setup::watch_readiness(cluster, tenant, count).await;
    let status =
        serde_json::from_value(json!([{"op": "add", "path": "/status", "value": model.resource.status}]));
    let status = Patch::<()>::Json(status.unwrap());

    let (started, cpu_before) = (Instant::now(), setup::control_plane_seconds(&plane));
    let write = async |owner: kube::core::PartialObjectMeta<HSMSecret>| {
        let (name, mut secret) = (owner.name_any(), model.secret.clone());
        let mut reference = secret.owner_references()[0].clone();
        (reference.name, reference.uid) = (name.clone(), owner.uid().unwrap());
        secret.metadata = kube::core::ObjectMeta {
            name: Some(name.clone()),
            labels: secret.metadata.labels,
            annotations: secret.metadata.annotations,
            owner_references: Some(vec![reference]),
            ..Default::default()
        };
        secret.data = Some(
            setup::data(&name).map(|(key, value)| (key.into(), k8s_openapi::ByteString(value.into()))).into(),
        );
        secrets.create(&Default::default(), &secret).await.unwrap();
        resources.patch_status(&name, &Default::default(), &status).await.unwrap();
    };
    stream::iter(owners).for_each_concurrent(concurrency, write).await;
    let seconds = (all_ready.await.unwrap() - started).as_secs_f64();
    let control_plane_cpu = setup::control_plane_seconds(&plane) - cpu_before;
    setup::verify(cluster, tenant, count, None).await;
    (seconds, control_plane_cpu)
}

async fn best_concurrency(count: usize) -> usize {
    let (model, mut best) = (operator(count).await.model, (f64::MAX, 0));
    // Each twice, so that one slow run does not rule out the best.
    for concurrency in CONCURRENCIES.repeat(2) {
        let (seconds, _) = floor(count, concurrency, &model).await;
        eprintln!("a bare client with {concurrency} in flight writes {count} in {seconds:.2} s");
        best = if seconds < best.0 { (seconds, concurrency) } else { best };
    }
    best.1
}

pub async fn measure(sizes: &[usize], repeats: usize, report: &mut Report) {
    let concurrency = best_concurrency(sizes[0]).await;
    let mut by_size = Vec::new();
    for &count in sizes {
        let (mut runs, mut floors, mut floor_cpu) = (Vec::new(), Samples::default(), Samples::default());
        for _ in 0..repeats {
            let run = operator(count).await;
            let (seconds, cpu) = floor(count, concurrency, &run.model).await;
            floors.0.push(seconds);
            floor_cpu.0.push(cpu);
            runs.push(run);
        }
        let each = |figure: fn(&Measurement) -> f64| runs.iter().map(figure).collect::<Samples>();
        let (seconds, memory, writes) =
            (each(|run| run.seconds), each(|run| run.memory), each(|run| run.writes_each));
        let (ratio, cpu) = (seconds.over(&floors), each(|run| run.cpu));
        let result = format!(
            "{ratio} x: {seconds} s; bare client with {concurrency} in flight {floors} s. Processor time: manager and \
             agent {:.2} s; control plane {:.2} s, and {:.2} s for the bare client",
            cpu.median(),
            each(|run| run.control_plane_cpu).median(),
            floor_cpu.median(),
        );
        let (most, limit) = if count <= 1000 { (1.2, 40.0) } else { (1.1, 160.0) };
        report.row(&format!("Cold sync of {count}"), result, &format!("{most} x"), ratio.median() <= most);
        report.row(
            &format!("API writes for each of {count} new HSMSecrets"),
            format!("{writes:.3}"),
            "2",
            writes.median() <= 2.0,
        );
        let (urgent, backlog) = (each(|run| run.urgent_millis), each(|run| run.backlog_then));
        let result = format!("{urgent:.0} ms, with {backlog:.0} still waiting");
        report.row(
            &format!("An urgent change during the cold sync of {count}"),
            result,
            "ahead of the backlog",
            backlog.median() > count as f64 / 2.0,
        );
        report.row(
            &format!("Manager's peak RSS with {count}"),
            format!("{memory:.1} MiB"),
            &format!("{limit} MiB"),
            memory.median() <= limit,
        );
        if count == 1000 {
            let agent = each(|run| run.agent_memory);
            report.row(
                "Agent's peak RSS with 1000",
                format!("{agent:.1} MiB"),
                "25 MiB",
                agent.median() <= 25.0,
            );
        }
        by_size.push((count, seconds, memory));
    }
    if let [(few, seconds, memory), (many, more_seconds, more_memory)] = &by_size[..] {
        let (time, memory, limit) =
            (more_seconds.over(seconds), more_memory.over(memory), 1.1 * *many as f64 / *few as f64);
        let met = time.median() <= limit && memory.median() <= limit;
        report.row(
            &format!("From {few} to {many}"),
            format!("{time:.1} x the time, {memory:.1} x the memory"),
            &format!("{limit:.0} x"),
            met,
        );
    }
}
