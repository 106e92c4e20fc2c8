//! Every load that a tenant or a client can put on the operator, all at once, under the chart's memory limits. A
//! bystander changes its secret meanwhile.

mod cap;
mod clients;
mod node;
mod tenants;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use hsm_harness::{
    Caller, ControlPlane, EVERY_VERB, Fixture, Process, Tokens, VALUES, eventually, http_client, resource,
    route_of,
};
use reqwest::Method;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use strict_token::{Call, Effect, Profile, StrictToken};
use tokio::time::sleep;

use self::{cap::Cap, clients::Clients, node::Node, tenants::Tenants};
use crate::{
    OPERATOR,
    capacity::{self, Filling},
    report::{Report, Samples},
    setup::{self, SecretWatcher},
};

const BYSTANDER_SECONDS: f64 = 5.0;
/// The `timeoutSeconds` of the operator's pods.
const PROBE_SECONDS: f64 = 5.0;
const PAUSE: Duration = Duration::from_millis(250);

pub async fn measure(duration: Duration, manager_mib: Option<u64>, report: &mut Report) {
    let files = getrlimit(Resource::Nofile);
    assert!(
        files.maximum.is_none_or(|most| most >= 20_000),
        "the clients need 20,000 open files: raise ulimit -Hn"
    );
    setrlimit(Resource::Nofile, rustix::process::Rlimit { current: files.maximum, ..files }).unwrap();
    let caps = [
        manager_mib.map_or_else(|| Cap::of_chart("controllerManager"), Cap::new),
        Cap::of_chart("agent"),
        Cap::of_chart("agent"),
    ];
    let plane = ControlPlane::start();
    let (mut f, tenants) = prepare(&plane).await;
    let spare = Tokens::inside(OPERATOR, plane.directory());
    let mut node = Node::start(&spare.create("node").await).await;

    let plain = std::mem::replace(f.operator.command_mut(), Command::new(OPERATOR));
    *f.operator.command_mut() = caps[0].around(&plain);
    f.restart().await;
    let agent = eventually("the agent starts", async || agents(&f).pop()).await;
    caps[1].adopt(agent);
    f.await_token("a", "Ready").await;
    let second_pool = Tokens::inside(OPERATOR, plane.directory());
    hang_a_token(&f, &second_pool, &caps[2]).await;
    let _standbys: Vec<_> = (0..19).map(|_| standby(&plain)).collect();

    let mut bystanders = [Bystander::start(&f, "plain", Value::Null).await, Bystander::templated(&f).await];
    let clients = crowd(&f, &tenants, &node).await;
    let (end, mut peaks) = (Instant::now() + duration, [0.0f64; 4]);
    let ports = [f.health_port, node.servers[0].health_port, node.servers[1].health_port];
    let watched = [&caps[0], &caps[1], &node.servers[0].cap, &node.servers[1].cap];
    let sample_memory = async {
        while Instant::now() < end {
            peaks = std::array::from_fn(|index| peaks[index].max(watched[index].anonymous()));
            sleep(Duration::from_millis(20)).await;
        }
    };
    let (changes, probes, ..) = tokio::join!(
        futures::future::join_all(bystanders.iter_mut().map(|it| it.change_until(&f, end))),
        futures::future::join_all(ports.map(|port| probe_until(port, end))),
        sample_memory,
        tokio::time::timeout(duration, tenants.push(&f)),
        tokio::time::timeout(duration, tenants.swell(&f)),
    );
    drop(clients);

    for (what, seconds) in ["change", "change through a template"].into_iter().zip(changes) {
        let (result, met) =
            (format!("{seconds:.2} s of {}", seconds.0.len()), seconds.percentile(100) <= BYSTANDER_SECONDS);
        report.row(&format!("Under abuse: a bystander's {what}"), result, "5 s at most", met);
    }
    let probes: Samples = probes.into_iter().flat_map(|it| it.0).collect();
    let met = probes.percentile(100) <= PROBE_SECONDS;
    report.row("Under abuse: a probe", format!("{probes:.3} s of {}", probes.0.len()), "5 s at most", met);
    let processes = [f.operator.id(), agent, node.servers[0].process.id(), node.servers[1].process.id()];
    let names = ["manager with its sandbox", "agent of the full store", "flooded agent", "flooded discovery"];
    for (index, name) in names.into_iter().enumerate() {
        let (cap, resident) = (watched[index], setup::peak_memory(processes[index]));
        let result = format!("{:.0} MiB anonymous; peak RSS {resident:.0} MiB", peaks[index]);
        report.row(&format!("Under abuse: {name}"), result, &format!("{} MiB", cap.mib), cap.kills() == 0);
    }
    let tree = f.admin.get("debug/actors").await.data(200);
    let ended = node.servers.iter_mut().filter_map(|it| it.process.exit_status().map(|_| it.name)).count()
        + usize::from(f.operator.exit_status().is_some())
        + usize::from(!agents(&f).contains(&agent));
    // An agent ends itself to get out of a call that hangs. That is the token's doing, and no tenant's.
    let (of_hung, others): (Vec<_>, Vec<_>) =
        restarted(&tree["root"]).into_iter().partition(|path| *path == "pool/hung-pool/device/hung/agent");
    let met = ended == 0 && others.is_empty() && caps[2].kills() == 0;
    report.row("Under abuse: restarts", format!("{ended} processes, actors {others:?}"), "None", met);
    report.figure("Under abuse: actors restarted for the hung token", format!("{of_hung:?}"));
    let failing = f.admin.get("health").await.data(200)["failing_namespaces"].take();
    report.figure("Under abuse: namespaces that fail alone at the end", failing.to_string());
}

/// A stopped operator with a full store, and tenants that have done their worst.
async fn prepare(plane: &ControlPlane) -> (Fixture, Tenants) {
    let mut builder = Fixture::prepare_on(plane, OPERATOR, &["a"]).await;
    let tenants = Tenants::add_to(&mut builder).await;
    capacity::fill(&builder.tokens.get("a"), Filling::Large).await;
    let builder = builder.device_field("access", tenants.access());
    let mut f = builder.device_field("namespaceQuota.writesPerMinute", json!(0)).start().await;
    f.operator.terminate().await;
    f.patch(&f.device(), json!({"metadata": {"annotations": {"hsm.j5t.io/default": "true"}}})).await;
    let deleted = tenants.deleted.iter().map(String::as_str);
    f.kubectl(&["delete", "namespace"].into_iter().chain(deleted).collect::<Vec<_>>()).await.unwrap();
    tenants.fill(&f).await;
    (f, tenants)
}

/// The operator's children, without a template's sandbox.
fn agents(f: &Fixture) -> Vec<u32> {
    f.operator.children_with("agent")
}

/// Adds the HSMDevice `hung`, whose token never finishes its next write.
async fn hang_a_token(f: &Fixture, tokens: &Tokens, cap: &Cap) {
    let token = StrictToken::attach(tokens.create("hung").await.path(), Profile::Plain).unwrap();
    let (mut device, others) = (resource("HSMDevice", &f.namespace, "hung"), agents(f));
    device["spec"] = f.get(&f.device()).await.unwrap()["spec"].take();
    device["spec"]["discovery"]["devicePath"]["path"] = json!(tokens.pattern());
    device["spec"]["pkcs11"]["libraryPath"] = json!(strict_token::module_path().unwrap());
    f.await_ready(&f.apply(device).await, None).await;
    cap.adopt(agents(f).into_iter().find(|agent| !others.contains(agent)).unwrap());
    token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
}

/// Another `standalone` for the same namespaces, which must not fight the first.
fn standby(first: &Command) -> Process {
    let mut command = Command::new(OPERATOR);
    let is_port = |flag: &str| flag.starts_with("--api-port") || flag.starts_with("--health-probe");
    command.args(first.get_args().filter(|flag| !is_port(flag.to_str().unwrap())));
    command.envs(first.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::spawn("a standby", command)
}

async fn crowd(f: &Fixture, tenants: &Tenants, node: &Node) -> Clients {
    let writer = async |namespace: &str| {
        let caller = f.caller(namespace).await;
        caller.grant(f, Some(namespace), json!({"resources": [VALUES], "verbs": EVERY_VERB})).await;
        caller
    };
    let (clients, uploader, many_keys) =
        (Clients::new(), writer(&tenants.uploads).await, writer(&tenants.keys).await);

    // With connections of its own, which end with the crowd's runtime.
    let admin = Caller { http: http_client().build().unwrap(), ..f.admin.clone() };
    clients.repeat(10, admin.request(Method::GET, "hsm/backup"));
    clients.slow_uploads(700, f.api_port, &uploader);
    clients.many_keys(80, &Caller { http: admin.http, ..many_keys });
    clients.deaf_readers(5_120, f.api_port);
    clients.unfinished_headers(8_000, f.health_port);
    for served in &node.servers {
        clients.unfinished_headers(1_500, served.health_port);
        clients.unfinished_handshakes(1_000, served.grpc_port);
    }
    clients
}

/// The paths of the actors that have restarted.
fn restarted(actor: &Value) -> Vec<&str> {
    let own = actor["path"].as_str().filter(|_| actor["restarts"] != 0);
    own.into_iter().chain(actor["children"].as_array().into_iter().flatten().flat_map(restarted)).collect()
}

/// On a connection of its own, as the kubelet's are.
async fn probe(port: u16) -> bool {
    let reply = http_client().build().unwrap().get(format!("http://127.0.0.1:{port}/healthz")).send().await;
    reply.is_ok_and(|reply| reply.status() == 200)
}

/// The seconds until each probe has passed, failed tries included.
async fn probe_until(port: u16, end: Instant) -> Samples {
    let mut seconds = Samples::default();
    while Instant::now() < end {
        let began = Instant::now();
        eventually("the probe passes", async || probe(port).await).await;
        seconds.0.push(began.elapsed().as_secs_f64());
        sleep(PAUSE).await;
    }
    seconds
}

struct Bystander {
    path: String,
    caller: Caller,
    watcher: SecretWatcher,
}

impl Bystander {
    async fn templated(f: &Fixture) -> Self {
        let data = json!({"password": "{% if password %}{{ password }}{% endif %}"});
        Self::start(f, "templated", json!({"data": data})).await
    }

    async fn start(f: &Fixture, name: &str, template: Value) -> Self {
        let (path, caller) = (format!("ns/{}/{name}", f.tenant()), f.caller(f.tenant()).await);
        caller.grant(f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": EVERY_VERB})).await;
        caller.put(&path, json!({"password": "first"})).await.data(201);
        f.await_ready(&f.hsm_secret(f.tenant(), name, json!({"template": template})).await, None).await;
        Self {
            path,
            caller,
            watcher: SecretWatcher::start(f, f.tenant(), &format!("metadata.name={name}")).await,
        }
    }

    /// The seconds from each first try to the Secret. It connects anew each time, from the address of the crowd.
    async fn change_until(&mut self, f: &Fixture, end: Instant) -> Samples {
        let mut seconds = Samples::default();
        while Instant::now() < end {
            let (began, password) = (Instant::now(), format!("change-{}", seconds.0.len()));
            let caller = Caller { http: http_client().build().unwrap(), ..self.caller.clone() };
            let request = caller
                .request(Method::PUT, &route_of(&self.path))
                .json(&json!({"data": {"password": password}}));
            let reply =
                eventually("a connection lasts", async || request.try_clone().unwrap().send().await).await;
            assert_eq!(reply.status(), 201, "{:?}\n{}", reply.text().await, f.operator.log());
            seconds.0.push((self.watcher.sees(&password).await - began).as_secs_f64());
            sleep(PAUSE).await;
        }
        seconds
    }
}
