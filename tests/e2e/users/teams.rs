//! A namespace's admin does the daily work, with the chart's roles and nothing else.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use hsm_harness::{Cluster, ControlPlane, repo_path, run, tool};

use crate::support::*;

struct Member<'a> {
    f: &'a Fixture,
    kubeconfig: PathBuf,
    cluster: Cluster,
}

impl<'a> Member<'a> {
    /// A ServiceAccount of the tenant's namespace, with one of Kubernetes' own roles there.
    async fn new(f: &'a Fixture, name: &str, role: Option<&str>) -> Self {
        let kubeconfig = f.kubeconfig_for_token(&f.service_account_token(f.tenant(), name).await);
        let context = [
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
            "config",
            "set-context",
            "--current",
            "--namespace",
            f.tenant(),
        ];
        f.kubectl(&context).await.unwrap();
        if let Some(role) = role {
            let account = format!("--serviceaccount={}:{name}", f.tenant());
            f.kubectl(&["-n", f.tenant(), "create", "rolebinding", name, "--clusterrole", role, &account])
                .await
                .unwrap();
        }
        Self { f, cluster: f.acting_as(&kubeconfig).await, kubeconfig }
    }

    fn plugin(&self, line: &str) -> Command {
        let mut command = self.f.plugin(line);
        command.env("KUBECONFIG", &self.kubeconfig).env("XDG_RUNTIME_DIR", self.f.home.path().join("run"));
        command
    }

    /// With `--for`.
    async fn hsm(&self, line: &str) -> Run {
        Run::of(self.plugin(&format!("--for {} {line}", self.f.tenant())), b"").await
    }

    /// `script` is the editor. It has the file as `$1`, and the plugin as `hsm`.
    async fn edit(&self, name: &str, script: &str) -> Run {
        let hsm = format!("hsm() {{ {PLUGIN} --for {} \"$@\"; }}", self.f.tenant());
        let editor = self.f.file("editor", format!("#!/bin/sh\n{hsm}\n{script}\n"));
        std::fs::set_permissions(&editor, PermissionsExt::from_mode(0o700)).unwrap();
        let mut command = self.plugin(&format!("edit {name} --for {}", self.f.tenant()));
        // Run through `sh`, since a file that was just written may still be open in another test's child.
        command.env("EDITOR", format!("exec sh {editor}")).env_remove("KUBE_EDITOR");
        let run = Run::of(command, b"").await;
        assert_eq!(self.f.home.path().join("run").read_dir().unwrap().count(), 0);
        run
    }

    async fn may(&self, verb: &str, kind: &str) -> bool {
        let review = ["--kubeconfig", self.kubeconfig.to_str().unwrap(), "auth", "can-i", verb, kind];
        self.f.kubectl(&review).await.is_ok()
    }
}

/// The manual's one step: values of the chart.
async fn onboard(f: &Fixture) {
    let (namespace, mut helm) = (f.tenant(), tool("helm"));
    let values = json!({
        "image": {"repository": "none"},
        "teams": {namespace: {"serviceAccounts": [format!("{namespace}/lead")]}},
        "readers": {"release": {"path": own(f, "db"), "serviceAccounts": [format!("{namespace}/ci")]}},
    });
    helm.args([
        "template",
        "hsm",
        "-n",
        &f.namespace,
        "-s",
        "templates/teams.yaml",
        "-s",
        "templates/api.yaml",
        "-f",
        "-",
    ]);
    helm.arg(repo_path("charts/hsm-secrets-operator"));
    f.kubectl_with_input(&["apply", "-f", "-"], &run(helm, values.to_string().as_bytes()).await.unwrap())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_namespaces_admin_does_the_daily_work_with_the_documented_rights() {
    // Aggregation changes the whole cluster's roles.
    let plane = ControlPlane::start();
    let f = Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"])
        .await
        .watching_all_namespaces()
        .start_ready()
        .await;
    std::fs::create_dir(f.home.path().join("run")).unwrap();
    let (lead, viewer) =
        (Member::new(&f, "lead", Some("admin")).await, Member::new(&f, "viewer", Some("view")).await);
    let ci = Member::new(&f, "ci", None).await;
    onboard(&f).await;
    eventually("the roles count", async || {
        lead.may("create", "hsmpushsecrets").await && viewer.may("list", "hsmsecrets").await
    })
    .await;
    assert!(lead.may("list", "secretreplicas").await && !viewer.may("create", "hsmsecrets").await);
    for kind in ["secretreplicas", "secretservices", "clusterhsmsecrets", "clustergenerators", "hsmdevices"] {
        assert!(!lead.may("create", kind).await, "{kind}");
    }

    storing(&f, &lead).await;
    viewer.hsm("get db --key password").await.fails("may not get");
    ci.hsm("run db -- printenv password").await.says("first");
    ci.hsm("get copy --key password").await.fails("may not get");
    ci.hsm("update db --from-literal password=x").await.fails("may not update");
    editing(&lead).await;
    moving(&f, &lead).await;
    certificates(&f, &lead).await;
    diagnosing(&f, &lead).await;
}

async fn storing(f: &Fixture, lead: &Member<'_>) {
    // Git comes before the value.
    let db = lead.cluster.apply(with(resource("HSMSecret", f.tenant(), "db"), "spec", json!({}))).await;
    let waiting = f.await_ready(&db, Some("PathNotFound")).await;
    assert!(message(&waiting).starts_with(&format!("the store has nothing at {}", own(f, "db"))));
    let forgetful = Run::of(lead.plugin("create db --from-literal k=1"), b"").await;
    forgetful.fails(&format!("add --for {}", f.tenant())).hides("bind");
    assert!(
        f.hsm("create db --for shpo --from-literal k=1")
            .await
            .remarks()
            .contains("namespace shpo does not exist")
    );
    let created = lead
        .hsm(
            "create db --from-literal user=app --from-literal password=first --label team=shop --label old=1",
        )
        .await;
    assert_eq!(created.says("created").remarks(), "");
    f.await_ready(&db, None).await;
    lead.hsm("update db --label old- --label tier=1").await.says("updated");
    lead.hsm("get db").await.says("team=shop, tier=1").hides("old=");
    lead.hsm("cp db copy").await.says("2 keys");
    lead.hsm("cp db copy").await.fails("--force");
    lead.hsm("update copy --label tier=2").await.text();
    lead.hsm("list -l team -l tier=2").await.says("/copy").says("Total: 1 secret");
    lead.hsm("get copy -o env").await.says("password='first'\nuser='app'\n");
    assert_eq!(lead.hsm("run db -- ls /absent").await.0.status.code(), Some(2));
    lead.hsm("run db -- absent-program").await.fails("cannot run absent-program");
}

async fn editing(lead: &Member<'_>) {
    let values = async || lead.hsm("get copy -o json").await.json()["data"].take();
    lead.f.file("binary", every_byte());
    lead.hsm("update copy --from-file blob=binary").await.text();
    assert!(
        lead.edit("copy", "test $(stat -c %a $(dirname $1)) = 700 && cp $1 $1.swp")
            .await
            .remarks()
            .contains("Nothing was changed")
    );
    assert!(lead.edit("copy", ": >$1").await.remarks().contains("Nothing was changed"));
    lead.edit("copy", "echo new=1 >>$1; exit 3").await.fails("nothing was changed");
    lead.edit("copy", "echo 'new=\"canary' >>$1").await.fails("never closed").hides("canary");
    lead.edit("copy", "echo new=1 >>$1; kill $PPID; exec sleep 60").await.fails("interrupted");
    lead.edit("copy", "sed -i s/first/mine/ $1; hsm update copy --from-literal password=theirs")
        .await
        .fails("changed password meanwhile");
    assert_eq!(values().await, json!({"user": "app", "password": "theirs"}));
    lead.edit("copy", "sed -i '/^user/d; s/theirs/mine/' $1; hsm update copy --from-literal port=1")
        .await
        .says("3 keys");
    assert_eq!(values().await, json!({"port": "1", "password": "mine"}));
    assert_eq!(lead.hsm("get copy --key blob").await.bytes(), every_byte());
    lead.hsm("run copy -- true").await.fails("blob");
    lead.hsm("rollback copy").await.says("password");
}

async fn moving(f: &Fixture, lead: &Member<'_>) {
    let follower = with(
        resource("HSMSecret", f.tenant(), "follower"),
        "spec",
        json!({"path": own(f, "db"), "deletionPolicy": "Delete"}),
    );
    f.await_ready(&lead.cluster.apply(follower.clone()).await, None).await;
    lead.hsm("mv db orders").await.fails(&format!("{}/follower would lose", f.tenant()));
    lead.cluster.delete(&follower).await;
    eventually("it has no such user", async || !lead.hsm("get db").await.text().contains("follower")).await;
    lead.hsm("mv db copy").await.fails("already");
    lead.hsm("mv db orders").await.says(&format!("\n  {}/db", f.tenant()));
    lead.hsm("get orders").await.says("team=shop");
    let db = resource("HSMSecret", f.tenant(), "db");
    f.await_ready(&db, Some("PathDeleted")).await;
    f.await_secret(f.tenant(), "db", &[("password", "first"), ("user", "app")]).await;
    f.await_ready(&lead.cluster.patch(&db, json!({"spec": {"path": own(f, "orders")}})).await, None).await;
}

async fn certificates(f: &Fixture, lead: &Member<'_>) {
    let ((expired, old_key), (certificate, key)) = (tls_pair(2021), tls_pair(2090));
    for (name, text) in
        [("old.crt", &expired), ("old.key", &old_key), ("new.crt", &certificate), ("new.key", &key)]
    {
        f.file(name, text);
    }
    lead.hsm("create tls --from-file old.crt --from-file old.key").await.fails("--from-file old.crt=old.crt");
    lead.hsm("create tls --from-file tls.crt=old.crt --from-file tls.key=old.key").await.text();
    let tls = lead
        .cluster
        .apply(with(resource("HSMSecret", f.tenant(), "tls"), "spec.secretType", json!("kubernetes.io/tls")))
        .await;
    f.await_ready(&tls, None).await;
    lead.hsm("get tls").await.says("tls.crt EXPIRED 2021-01-01");
    lead.hsm("list --expiring 30d").await.says("tls.crt EXPIRED").says("Total: 1 secret");
    lead.hsm("update tls --from-file tls.crt=new.crt").await.text();
    assert!(message(&f.await_ready(&tls, Some("InvalidSecretData")).await).contains("not the private key"));
    f.await_secret(f.tenant(), "tls", &[("tls.crt", &expired), ("tls.key", &old_key)]).await;
    lead.hsm("update tls --from-file tls.key=new.key").await.text();
    f.await_secret(f.tenant(), "tls", &[("tls.crt", &certificate), ("tls.key", &key)]).await;
    lead.hsm("list --expiring 30d").await.says("No secrets");
    lead.hsm("list --expiring 36500d").await.says("tls.crt expires 2090-01-01");
    lead.hsm("list --expiring soon").await.fails("expiring");
}

async fn diagnosing(f: &Fixture, lead: &Member<'_>) {
    let doctor = async || Run::of(lead.plugin("doctor"), b"").await;
    let printed = |run: &Run| String::from_utf8_lossy(&run.0.stdout).into_owned();
    f.await_ready(&resource("HSMSecret", f.tenant(), "tls"), None).await;
    doctor().await.says("2 HSMSecrets in sync");
    let push =
        with(resource("HSMPushSecret", f.tenant(), "pushed"), "spec.push.secret.secretName", json!("source"));
    f.await_ready(&lead.cluster.apply(push.clone()).await, Some("SourceNotFound")).await;
    assert!(printed(doctor().await.fails("resources")).contains("pushed is SourceNotFound"));
    lead.cluster.apply(secret_with(f.tenant(), "source", &[("k", "1")])).await;
    f.await_ready(&push, None).await;
    doctor().await.says("1 HSMPushSecret ready");
    lead.hsm("get pushed").await.says(&format!("k is of HSMPushSecret {}/pushed", f.tenant()));
    lead.hsm("update pushed --from-literal k=2").await.fails("from Secret source");
    lead.hsm("update pushed --from-literal k=1 --from-literal mine=1").await.says("updated");
    lead.hsm("mv pushed elsewhere").await.fails("would not follow");

    f.token("token-a").unplug();
    let unplugged = f.await_ready(&resource("HSMSecret", f.tenant(), "db"), Some("TokenUnavailable")).await;
    assert!(message(&unplugged).contains("administrator"));
    assert!(printed(doctor().await.fails("token")).contains("tell an administrator"));
}
