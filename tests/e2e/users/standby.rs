//! A leader and a standby, each on a loopback address of its own. No kubelet runs here, so they have no tokens.

use std::process::Command;

use hsm_harness::{Cluster, ControlPlane, ManagerAccount, Process, eventually, free_port, unique_name};
use reqwest::Method;
use serde_json::json;

use crate::OPERATOR;
use crate::support::{Caller, EVERY_VERB, Reply, VALUES, http_client};

struct ManagerPod {
    process: Process,
    address: &'static str,
    plain: u16,
    metrics: u16,
    _account: ManagerAccount,
}

impl ManagerPod {
    async fn start(cluster: &Cluster, namespace: &str, address: &'static str, tls: u16) -> Self {
        let (plain, metrics, mut command) = (free_port(), free_port(), Command::new(OPERATOR));
        let flags = format!(
            "manager --leader-elect --namespace={namespace} --watch-namespaces={namespace} --agent-image=none \
             --pod-ip={address} --api-port={plain} --api-tls-port={tls} --metrics-bind-address={address}:{metrics} \
             --health-probe-bind-address={address}:{}",
            free_port()
        );
        command.args(flags.split(' '));
        let account = ManagerAccount::install(cluster, namespace, "manager", &mut command).await;
        Self { process: Process::spawn(address, command), address, plain, metrics, _account: account }
    }

    async fn await_health(&self, caller: &Caller) -> Caller {
        let caller = Caller { base: format!("http://127.0.0.1:{}", self.plain), ..caller.clone() };
        let health = async || {
            caller.request(Method::GET, "health").send().await.and_then(|reply| reply.error_for_status())
        };
        eventually("the manager answers for a leader", health).await;
        caller
    }
}

#[tokio::test]
async fn a_standby_answers_for_the_leader_and_a_login_outlives_the_leader() {
    let cluster = ControlPlane::shared().connect().await;
    let (namespace, tls) = (cluster.namespace("operator").await, free_port());
    let admin = Caller::new(&cluster, "", &namespace, "admin").await;
    admin
        .grant(&cluster, Some(&namespace), json!({"resources": [VALUES, "hsmadmin"], "verbs": EVERY_VERB}))
        .await;
    let mut leader = ManagerPod::start(&cluster, &namespace, "127.0.0.2", tls).await;
    let issued = leader
        .await_health(&admin)
        .await
        .send(Method::POST, "auth/token", json!({"k8s_token": admin.token}))
        .await;
    let login = Caller { token: issued.body["token"].as_str().unwrap().into(), ..admin.clone() };
    let standby = ManagerPod::start(&cluster, &namespace, "127.0.0.3", tls).await;
    let forwarded = standby.await_health(&login).await;

    let leads =
        async |caller: &Caller| caller.get("debug/actors").await.body["data"]["root"]["state"] == "Running";
    eventually("the standby shows the leader's tree", async || leads(&forwarded).await).await;
    forwarded.put("db", json!({"k": "v"})).await.refused(503, "no_agents");
    let audited = |pod: &ManagerPod| pod.process.log().contains("method=PUT");
    assert!(audited(&leader) && !audited(&standby));
    assert!(
        std::net::TcpStream::connect((standby.address, standby.plain)).is_err(),
        "plain HTTP is open to the network"
    );

    let authority = cluster.secret_data(&namespace, "hsm-api-tls").await.unwrap().remove("ca.crt").unwrap();
    let trusting = http_client().tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority).unwrap());
    let http =
        trusting.resolve("localhost", format!("{}:0", standby.address).parse().unwrap()).build().unwrap();
    let over_tls = Caller { http: http.clone(), base: format!("https://localhost:{tls}"), ..login };
    assert!(leads(&over_tls).await);

    let scrape = || http.get(format!("https://localhost:{}/metrics", standby.metrics));
    Reply::to(scrape()).await.refused(401, "MISSING_AUTH_HEADER");
    Reply::to(scrape().bearer_auth(&admin.token)).await.refused(403, "forbidden");
    let (role, account) = (unique_name("scrape"), format!("--serviceaccount={namespace}:admin"));
    cluster
        .kubectl(&["create", "clusterrole", &role, "--verb=get", "--non-resource-url=/metrics"])
        .await
        .unwrap();
    cluster
        .kubectl(&["create", "clusterrolebinding", &role, "--clusterrole", &role, &account])
        .await
        .unwrap();
    let shows = async |sample: &str| {
        Reply::to(scrape().bearer_auth(&admin.token)).await.body.to_string().contains(sample)
    };
    eventually("the standby shows its own metrics", async || shows("hsm_leader 0").await).await;

    leader.process.terminate().await;
    eventually("the standby takes over", async || shows("hsm_leader 1").await).await;
    assert!(leads(&over_tls).await);
}

#[tokio::test]
async fn the_leader_audits_the_callers_own_address_and_believes_no_client_about_it() {
    let cluster = ControlPlane::shared().connect().await;
    let (namespace, tls) = (cluster.namespace("operator").await, free_port());
    let admin = Caller::new(&cluster, "", &namespace, "admin").await;
    let leader = ManagerPod::start(&cluster, &namespace, "127.0.0.2", tls).await;
    let direct = leader.await_health(&admin).await;
    let standby = ManagerPod::start(&cluster, &namespace, "127.0.0.3", tls).await;
    let forwarded = standby.await_health(&admin).await;

    let put_from = async |last_byte: u8, caller: &Caller, claim: Option<&str>| {
        let http = http_client().local_address(Some([127, 0, 0, last_byte].into())).build().unwrap();
        let mut request = Caller { http, ..caller.clone() }.request(Method::PUT, "hsm/secrets/db");
        if let Some(claim) = claim {
            request = request.header("x-hsm-forwarded", claim).header("x-forwarded-for", "127.0.0.99");
        }
        Reply::to(request).await
    };
    let audited = |peer: &str| {
        leader.process.log().lines().any(|line| line.contains(&format!("peer={peer} method=PUT")))
    };
    let claim = format!("127.0.0.99 {}", "00".repeat(32));

    let _ = put_from(10, &forwarded, None).await;
    let _ = put_from(11, &direct, Some(&claim)).await;
    put_from(12, &forwarded, Some(&claim)).await.refused(503, "no_leader");
    assert!(audited("127.0.0.10") && audited("127.0.0.11") && !audited("127.0.0.99"));
}
