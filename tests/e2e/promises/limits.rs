//! Each stated limit refuses what is past it, in processes that the kernel ends if they use much memory or time on it.

use std::{process::Command, time::Duration};

use futures::future::join_all;
use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

const MIB: usize = 1 << 20;
/// What the chart gives an agent. It counts stacks and what the allocator has reserved, not only what is in use.
const MEMORY: u64 = 256 << 20;
/// Of the processor and a debug build, so a busy machine does not count.
const SECONDS: u64 = 60;

#[tokio::test]
async fn each_limit_refuses_under_a_memory_cap() {
    let mut f = Fixture::start(crate::OPERATOR).await;
    let processes = [f.operator.id(), f.operator.children()[0]];
    for (resource, limit) in [(Resource::Data, MEMORY), (Resource::Cpu, SECONDS)] {
        for process in processes {
            let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
            prlimit(Pid::from_raw(process as i32), resource, limit).unwrap();
        }
    }
    let largest = "x".repeat(MIB);
    f.admin.put(&own(&f, "large"), json!({"v": largest})).await.data(201);
    requests(&f).await;
    a_body_without_end(&f).await;
    tokio::join!(resources(&f), copies(&f), templates(&f), values_in_secrets(&f), files(&f), dawdlers(&f));

    f.hsm_secret(f.tenant(), "large", json!({})).await;
    f.await_secret(f.tenant(), "large", &[("v", largest)]).await;
    assert_eq!(f.admin.get("hsm/secrets").await.data(200)["total"], 1);
    // Last, as it also slows the other callers of this address.
    unknown_tokens(&f).await;
    assert_eq!((f.operator.exit_status(), f.operator.children()), (None, vec![processes[1]]));
}

async fn requests(f: &Fixture) {
    let text = |length| "x".repeat(length);
    let keys =
        |count, width| -> Value { (0..count).map(|index: u32| (format!("{index:0width$}"), "")).collect() };
    let (long_path, one_key) = (route_of(&text(513)), json!({"k": "v"}));
    for (route, body, status, cause) in [
        ("hsm/secrets/a", json!({"data": {"k": text(MIB + 1)}}).to_string(), 413, "at most 1048576"),
        ("hsm/secrets/a", json!({"data": {text(254): "v"}}).to_string(), 400, "1 to 253"),
        ("hsm/secrets/a", json!({"data": keys(2000, 200)}).to_string(), 413, "limit of 262144"),
        ("hsm/secrets/a", json!({"data": keys(10_001, 1)}).to_string(), 413, "10000 keys"),
        ("hsm/secrets/a", json!({"data": keys(340_000, 1)}).to_string(), 413, "10000 keys"),
        (
            "hsm/secrets/a",
            json!({"data": one_key, "metadata": {"description": text(4097)}}).to_string(),
            400,
            "to 4096",
        ),
        ("hsm/secrets/a", text(4 * MIB + 1), 413, "limit of 4194304"),
        ("hsm/secrets/a", format!(r#"{{"ignored": {}"#, "[".repeat(3 * MIB)), 400, "not valid JSON"),
        (&long_path, json!({"data": one_key}).to_string(), 400, "to 512"),
        ("hsm/restore", text(5 * MIB + 1), 413, "limit of 5242880"),
        ("hsm/change-pin", text(65_537), 413, "limit of 65536"),
        ("auth/token", text(65_537), 413, "limit of 65536"),
    ] {
        let send = || Reply::to(f.admin.request(Method::POST, route).body(body.clone()));
        for reply in join_all((0..4).map(|_| send())).await {
            assert!(reply.status == status && reply.body.to_string().contains(cause), "{cause}: {reply:?}");
        }
    }
    let padded = f.admin.request(Method::GET, "info").header("X-Padding", text(200_000)).send().await;
    assert!(padded.ok().is_none_or(|reply| reply.status() == 431));
    let guess =
        || f.admin.send(Method::POST, "hsm/change-pin", json!({"old_pin": "wrong", "new_pin": "other"}));
    eventually("guessing is slowed down", async || {
        join_all((0..10).map(|_| guess())).await.iter().any(|reply| reply.status == 429)
    })
    .await;
}

async fn unknown_tokens(f: &Fixture) {
    let stranger = Caller { token: "not-a-token".into(), ..f.admin.clone() };
    eventually("they are slowed down", async || {
        // Fewer than the port has room for, so that each is answered.
        let replies = join_all((0..200).map(|_| stranger.get("info"))).await;
        replies.iter().any(|reply| reply.status == 429 && reply.body.to_string().contains("limit of 50"))
    })
    .await;
}

async fn connect(f: &Fixture, request: &str) -> TcpStream {
    let mut connection = TcpStream::connect(("127.0.0.1", f.api_port)).await.unwrap();
    connection.write_all(request.as_bytes()).await.unwrap();
    connection
}

fn start_of_a_write(f: &Fixture) -> String {
    format!(
        "PUT /api/v1/hsm/secrets/a HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nTransfer-Encoding: chunked\r\n\r\n",
        f.admin.token
    )
}

/// Until the server ends the connection.
async fn all_replies(mut connection: TcpStream) -> String {
    let mut replies = String::new();
    let read = tokio::time::timeout(Duration::from_secs(300), connection.read_to_string(&mut replies));
    read.await.expect("the connection stays open").unwrap();
    replies
}

async fn dawdlers(f: &Fixture) {
    let (silent, bodiless) = (connect(f, "").await, connect(f, &start_of_a_write(f)).await);
    assert_eq!(all_replies(silent).await, "");
    assert!(all_replies(bodiless).await.contains("did not arrive whole"));
}

/// With no Content-Length to refuse it by.
async fn a_body_without_end(f: &Fixture) {
    let (mut replies, mut requests) = connect(f, &start_of_a_write(f)).await.into_split();
    let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
    let sending = tokio::spawn(async move { while requests.write_all(chunk.as_bytes()).await.is_ok() {} });
    let mut status = [0; 12];
    replies.read_exact(&mut status).await.unwrap();
    sending.abort();
    assert_eq!(&status, b"HTTP/1.1 413");
}

async fn resources(f: &Fixture) {
    let text = |length| "x".repeat(length);
    let generators = |count| -> Value {
        (0..count)
            .map(|key| json!({"destinationSecretName": format!("k{key}"), "generatorRef": {"name": "g"}}))
            .collect()
    };
    let rule = json!({"namespaces": ["a"], "paths": ["a"]});
    for (kind, spec, cause) in [
        ("HSMSecret", json!({"path": text(513)}), "512"),
        ("HSMSecret", json!({"keys": [{"key": text(254)}]}), "253"),
        ("HSMSecret", json!({"keys": vec![json!({"key": "k"}); 10_001]}), "10000"),
        ("HSMSecret", json!({"sources": vec![json!({"path": "a"}); 33]}), "32"),
        ("HSMPushSecret", json!({"push": {"generators": generators(65)}}), "64"),
        (
            "HSMPushSecret",
            json!({"push": {"generators": generators(1)}, "resyncInterval": "soon"}),
            "should match",
        ),
        ("HSMDevice", json!({"deviceType": "Generic", "access": vec![rule; 1025]}), "1024"),
        ("HSMDevice", json!({"deviceType": "Generic", "pkcs11": {"pageBytes": MIB + 1}}), "1048576"),
        ("ClusterGenerator", json!({"kind": "Bytes", "generator": {"bytesSpec": {"length": 4097}}}), "4096"),
        (
            "ClusterGenerator",
            json!({"kind": "Password", "generator": {"passwordSpec": {"length": 4097}}}),
            "4096",
        ),
    ] {
        let mut object = with(resource(kind, f.tenant(), "limited"), "spec", spec);
        if kind.starts_with("Cluster") {
            object["metadata"]["namespace"].take();
        }
        let refusal = f.try_apply(&object).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{kind}: {refusal:.500}");
    }
    // The Go operator's field has no bound in its schema.
    let object = f.hsm_secret(f.tenant(), "long", json!({"hsmPath": text(MIB)})).await;
    f.await_ready(&object, Some("InvalidSpec")).await;
}

/// A short spec can name one large value many times over.
async fn copies(f: &Fixture) {
    let renamed = |index| json!({"key": "v", "as": format!("k{index}")});
    let sources: Vec<_> =
        (0..32).map(|index| json!({"path": own(f, "large"), "keys": [renamed(index)]})).collect();
    let aliases: Vec<_> = (0..3000).map(renamed).collect();
    for (name, field, list) in [("aliases", "keys", aliases), ("sources", "sources", sources)] {
        let object = f.hsm_secret(f.tenant(), name, json!({"path": own(f, "large"), field: list})).await;
        let failed = f.await_ready(&object, Some("InvalidSecretData")).await;
        assert!(message(&failed).contains("may gather"), "{}", message(&failed));
    }
}

async fn templates(f: &Fixture) {
    let many: Value = (0..2000).map(|key| (format!("k{key}"), "{{ v | upper | length }}")).collect();
    let one = |source: &str| json!({"out": source});
    for (data, cause) in [
        (one("{{ v }}!"), "1 MiB"),
        (json!({"a": "{{ v }}", "b": "{{ v }}"}), "1 MiB"),
        (one("{% for _ in range(99999) %}{{ v }}{% endfor %}"), "1 MiB"),
        (one("{{ v * 4000 }}"), "too much memory"),
        (one("{{ v | replace('x', v) }}"), "too much memory"),
        (one("{{ ([v] * 9999) | join }}"), "too much memory"),
        (one("{{ ([v] * 9999) | tojson }}"), "too much memory"),
        (one("{{ 'a\nb' | indent(4000000000) }}"), "too much memory"),
        (one("{{ v | list | length }}{{ v | split('x') | list | length }}"), "too much memory"),
        (one(&"{% set v = v ~ v %}".repeat(40)), "too much memory"),
        (
            one("{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}"),
            "too many steps",
        ),
        (many, "too many steps"),
        (one(&format!("{{{{ {} }}}}", "(".repeat(100_000))), "split it"),
        (one(&"{% if 1 %}".repeat(50_000)), "syntax error"),
        (one(&format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(51))), "elif"),
        (one("{{ ('[' * 100000) | fromjson }}"), "JSON"),
        // The engine's own budget misses these.
        (one("{{ ([v] * 1000) | string }}"), "too much memory"),
        (one(&endless_template()), "too many steps"),
        (one(&format!("{{% set v = {}v{} %}}", "[".repeat(50), "]".repeat(50)).repeat(3000)), "simplify"),
        (one("{% for _ in [1] %}{{ loop.cycle() }}{% endfor %}"), "engine fails"),
    ] {
        let spec = json!({"path": own(f, "large"), "template": {"data": data}});
        let failed =
            f.await_ready(&f.hsm_secret(f.tenant(), "rendered", spec).await, Some("TemplateError")).await;
        assert!(message(&failed).contains(cause), "{:.100}: {}", data.to_string(), message(&failed));
    }
}

async fn values_in_secrets(f: &Fixture) {
    let tenant = f.tenant();
    let addresses: Vec<_> = (1..50_000).map(|port| format!("192.0.2.1:{port}")).collect();
    let mut data = vec![("A".to_owned(), String::new()), ("a".to_owned(), addresses.join(","))];
    data.extend((0..10_000).map(|key| (format!("b_{key}"), String::new())));
    let data: Vec<_> = data.iter().map(|(key, value)| (key.as_str(), value)).collect();
    f.apply(secret_with(tenant, "addresses", &data)).await;
    let service = with(resource("SecretService", tenant, "addresses"), "apiVersion", json!("apps.j5t.io/v1"));
    let service = f.apply(with(service, "spec.secretName", json!("addresses"))).await;
    assert!(f.await_ready(&service, Some("KeysSkipped")).await["status"].to_string().contains("at most 100"));

    for (name, kubeconfig) in
        [("long", "#".repeat(256 * 1024 + 1)), ("deep", "[".repeat(200_000)), ("aliased", aliases())]
    {
        f.apply(secret_with(tenant, name, &[("kubeconfig", kubeconfig)])).await;
        let source = json!({"namespace": "hub", "name": "copy", "kubeconfigSecretRef": {"name": name}});
        let replica = f.apply(with(resource("SecretReplica", tenant, name), "spec.source", source)).await;
        f.await_ready(&replica, Some("InvalidKubeconfig")).await;
    }
}

/// Forty lines that stand for 9^40 values.
fn aliases() -> String {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    format!("a0: &a0 x\n{}users: *a40\n", (1..=40).map(level).collect::<String>())
}

async fn files(f: &Fixture) {
    let anchors: String = (0..60).map(|level| format!("&n{level} [")).collect();
    let anchored =
        format!("a: &a {}\nb: {anchors}{}{}", "x".repeat(MIB), ["*a"; 40].join(","), "]".repeat(60));
    for (file, cause) in [
        (f.file("aliased.yaml", aliases()), "expand too far"),
        (f.file("anchored.yaml", anchored), "expand too far"),
        (f.file("deep.yaml", "[".repeat(MIB)), "line 1"),
        (f.file("deep.json", "[".repeat(100_000) + &"]".repeat(100_000)), "too deep"),
        (f.file("large.env", format!("K={}", "x".repeat(MIB + 1))), "at most 1048576"),
    ] {
        capped_import(f, &file, MEMORY).await.fails(cause);
    }
    // Its buffer doubles as it reads up to the limit.
    capped_import(f, "/dev/zero", 3 * MEMORY).await.fails("over 256 MiB");
}

async fn capped_import(f: &Fixture, file: &str, memory: u64) -> Run {
    let (plugin, mut capped) = (f.plugin(&format!("import {file} --path imported")), Command::new("prlimit"));
    capped
        .args([format!("--data={memory}"), format!("--cpu={SECONDS}")])
        .arg(plugin.get_program())
        .args(plugin.get_args());
    capped.envs(plugin.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Run::of(capped, b"").await
}
