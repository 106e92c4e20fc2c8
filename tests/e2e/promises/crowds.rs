//! However much one tenant or client asks for at once, another is served.

use hsm_secrets::render::SANDBOX_COMMAND;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

async fn send(port: u16, request: &str) -> TcpStream {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    connection.write_all(request.as_bytes()).await.ok();
    connection
}

#[tokio::test]
async fn stalled_connections_keep_nobody_out_of_a_port() {
    let f = Fixture::start(crate::OPERATOR).await;
    let mut stalled = Vec::new();
    for _ in 0..300 {
        stalled
            .push(send(f.api_port, &"GET /api/v1/openapi.json HTTP/1.1\r\nHost: x\r\n\r\n".repeat(20)).await);
        stalled.push(send(f.health_port, "GET /healthz HTTP/1.1\r\nX-Padding: ").await);
    }
    let (client, probe) =
        (http_client().build().unwrap(), format!("http://127.0.0.1:{}/healthz", f.health_port));
    assert_eq!(Reply::to(client.get(&probe)).await.status, 200);
    Caller { http: client, ..f.admin.clone() }.put("a", json!({"k": "v"})).await.data(201);

    let mut reply = Vec::new();
    let padded = format!("GET /healthz HTTP/1.1\r\nX-Padding: {}", "x".repeat(20_000));
    send(f.health_port, &padded).await.read_to_end(&mut reply).await.ok();
    assert!(reply.is_empty() || reply.starts_with(b"HTTP/1.1 431"), "{}", reply.escape_ascii());
}

#[tokio::test]
async fn slow_uploads_use_up_only_their_own_tenants_share() {
    let f = Fixture::start(crate::OPERATOR).await;
    let (slow, sibling) = (f.caller(f.tenant()).await, f.caller(f.tenant()).await);
    slow.grant(&f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": EVERY_VERB})).await;
    let upload = format!(
        "PUT /api/v1/{} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\nContent-Length: 4194304\r\n\r\n{{",
        route_of(&own(&f, "slow")),
        slow.token
    );
    let mut uploads = Vec::new();
    eventually("the namespace's other account is refused", async || {
        for _ in 0..70 {
            uploads.push(send(f.api_port, &upload).await);
        }
        let reply = Caller { http: http_client().build().unwrap(), ..sibling.clone() }.get("info").await;
        (reply.status == 429).then(|| assert!(reply.refused(429, "rate_limited").contains("may have 64")))
    })
    .await;
    let admin = Caller { http: http_client().build().unwrap(), ..f.admin.clone() };
    admin.put("large", json!({"k": "x".repeat(1 << 20)})).await.data(201);
    assert_eq!(admin.get(&route_of("large")).await.status, 200);
}

#[tokio::test]
async fn large_secrets_take_turns_and_all_arrive() {
    let f = prepare().await.device_field("namespaceQuota.writesPerMinute", json!(0)).start().await;
    let (tenant, value) = (f.tenant(), "x".repeat(200_000));
    store(&f, &own(&f, "large"), &[("k", &value)]).await;
    let source = secret_with(tenant, "source", &[("k", &value)]);
    f.apply(with(source, "metadata.annotations", json!({"hsm.j5t.io/replicate-to": tenant}))).await;
    let mut all = Vec::new();
    for index in 0..5 {
        let copy = json!({"source": {"namespace": tenant, "name": "source"}, "target": {"name": format!("r{index}")}});
        for (kind, spec) in [
            ("HSMSecret", json!({"path": own(&f, "large"), "template": {"data": {"k": "{{ k | trim }}"}}})),
            ("HSMPushSecret", json!({"push": {"secret": {"secretName": "source"}}})),
            ("SecretReplica", copy),
        ] {
            all.push(f.apply(with(resource(kind, tenant, &format!("n{index}")), "spec", spec)).await);
        }
    }
    for object in &all {
        f.await_ready(object, None).await;
    }
    for name in ["n4", "r4"] {
        f.await_secret(tenant, name, &[("k", &value)]).await;
    }
    await_silence(&f).await;
}

#[tokio::test]
async fn a_render_that_is_killed_is_tried_again() {
    let f = Fixture::start(crate::OPERATOR).await;
    let agents = f.operator.children();
    store(&f, &own(&f, "slow"), &[("k", "1")]).await;
    let object =
        f.hsm_secret(f.tenant(), "slow", json!({"template": {"data": {"k": endless_template()}}})).await;
    eventually("the status says that the render was killed", async || {
        for sandbox in f.operator.children().into_iter().filter(|child| !agents.contains(child)) {
            kill_process(Pid::from_raw(sandbox as i32).unwrap(), Signal::KILL).ok();
        }
        f.get(&object).await.unwrap()["status"].to_string().contains("it was killed")
    })
    .await;
    eventually("left alone, it is blamed for its own excess", async || {
        f.get(&object).await.unwrap()["status"].to_string().contains("too many steps")
    })
    .await;
}

#[tokio::test]
async fn a_small_render_passes_a_large_one_that_is_stuck() {
    let mut builder = prepare().await;
    let other = builder.add_tenant().await;
    let f = builder.start_ready().await;
    store(&f, &own(&f, "slow"), &[("k", &"x".repeat(500_000))]).await;
    f.hsm_secret(f.tenant(), "slow", json!({"template": {"data": {"k": endless_template()}}})).await;
    let stuck =
        eventually("its sandbox starts", async || f.operator.children_with(SANDBOX_COMMAND).pop()).await;
    let signal = |signal| kill_process(Pid::from_raw(stuck as i32).unwrap(), signal).unwrap();
    signal(Signal::STOP);

    store(&f, &format!("ns/{other}/small"), &[("k", "1")]).await;
    f.hsm_secret(&other, "small", json!({"template": {"data": {"k": "{% if k %}yes{% endif %}"}}})).await;
    f.await_secret(&other, "small", &[("k", "yes")]).await;
    assert!(f.operator.children().contains(&stuck), "it waited for the large one's deadline");
    signal(Signal::KILL);
}
