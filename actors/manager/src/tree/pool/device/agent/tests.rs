use std::sync::Arc;

use hsm_proto::discovery::{Attachment, FoundToken};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Wanted,
    plan::{self, Action, Observed, Outlook, Plan},
};
use crate::tree::{
    pool::discovery::Location,
    workloads::{
        AGENT, Manifests, Offers,
        observed::{self, PodView},
        tests::device,
        write,
    },
};

/// One token, and a cluster that does only what a test tells it to.
#[derive(Default)]
struct World {
    manifests: Manifests,
    wanted: Wanted,
    deployments: Vec<Arc<Deployment>>,
    pods: Vec<PodView>,
    offers: Offers,
    rejected: bool,
    seconds: i64,
}

fn usb(number: u8) -> Attachment {
    Attachment::Usb { path: format!("/dev/bus/usb/001/{number:03}") }
}

impl World {
    /// With the agent of `lab`'s token `a` running on n1.
    fn running(attachment: Attachment) -> Self {
        let mut world = Self::default();
        world.see("n1", attachment);
        assert_eq!(world.step().0, ["create hsm-agent-lab-a"]);
        world.add_pod();
        assert_eq!(world.step().0, ["lift pod-0"]);
        world.pods[0].address = Some(([10, 0, 0, 1], 9090).into());
        assert!(matches!(world.step(), (actions, Outlook::At { .. }) if actions.is_empty()));
        world
    }

    fn see(&mut self, node: &str, attachment: Attachment) {
        let token = FoundToken { serial: "a".into(), attachment, automatic: false, info: Default::default() };
        self.wanted = Wanted::At(Location { node: node.into(), token });
        self.offers = [(node.into(), ["a".into()].into())].into();
    }

    /// As the newest Deployment's ReplicaSet would.
    fn add_pod(&mut self) {
        let template = self.deployments.last().unwrap().spec.clone().unwrap().template;
        let mut metadata = template.metadata.unwrap();
        metadata.name = Some(format!("pod-{}", self.pods.len()));
        self.pods.push(PodView::of(Pod { metadata, spec: template.spec, status: None }));
    }

    fn step(&mut self) -> (Vec<String>, Outlook) {
        self.step_for("lab", "a")
    }

    /// Plans, and carries the actions out.
    fn step_for(&mut self, name: &str, serial: &str) -> (Vec<String>, Outlook) {
        let pods: Vec<_> = self.pods.iter().filter(|pod| pod.device == name).cloned().map(Arc::new).collect();
        let Plan { actions, outlook } = plan::plan(&Observed {
            manifests: &self.manifests,
            device: &device(name, json!({"deviceType": "PicoHSM"})),
            serial,
            wanted: &self.wanted,
            deployments: &self.deployments,
            pods: &pods,
            offers: &self.offers,
            rejected: self.rejected,
            now: Timestamp::from_second(self.seconds).unwrap(),
        })
        .unwrap();
        (actions.into_iter().map(|action| self.perform(action)).collect(), outlook)
    }

    fn perform(&mut self, action: Action) -> String {
        match action {
            Action::Put { existing, desired } => {
                let mut stored = write::stamped(existing.as_deref(), &*desired);
                stored.metadata.generation = Some(stored.metadata.generation.unwrap_or(0) + 1);
                self.deployments.retain(|other| other.metadata.name != stored.metadata.name);
                self.deployments.push(Arc::new(stored));
                format!("{} {}", if existing.is_some() { "update" } else { "create" }, desired.name_any())
            }
            Action::Delete(agent) => {
                self.deployments.retain(|other| *other != agent);
                format!("delete {}", agent.name_any())
            }
            Action::DeletePod(pod) => format!("delete {}", pod.name),
            Action::Bind(pod) => format!("bind {} to {}", pod.name, pod.node),
            Action::LiftGate(pod) => {
                self.pods.iter_mut().filter(|own| own.name == pod.name).for_each(|own| own.gated = false);
                format!("lift {}", pod.name)
            }
        }
    }

    fn is_quiet(&mut self) -> bool {
        self.step().0.is_empty()
    }
}

#[test]
fn a_lost_token_keeps_its_agent_until_it_is_given_up() {
    let mut world = World::running(usb(5));
    (world.wanted, world.offers, world.manifests.agent_image) = (Wanted::AsItIs, Offers::new(), "new".into());
    assert!(matches!(world.step(), (actions, Outlook::At { .. }) if actions.is_empty()));
    world.wanted = Wanted::Gone;
    assert_eq!(world.step(), (vec!["delete hsm-agent-lab-a".into()], Outlook::NoAgent));
}

#[test]
fn a_new_number_replaces_the_pod_after_the_old_one_has_ended() {
    let mut world = World::running(usb(5));
    world.see("n1", usb(6));
    assert_eq!(world.step(), (vec!["update hsm-agent-lab-a".into()], Outlook::Starting));
    world.add_pod();
    assert!(world.is_quiet());
    world.pods[0].finished = true;
    assert_eq!(world.step().0, ["delete pod-0", "lift pod-1"]);
}

#[test]
fn only_a_static_token_waits_for_a_pod_on_another_node() {
    for (attachment, waits) in [(usb(5), false), (Attachment::Static, true)] {
        let mut world = World::running(attachment.clone());
        world.see("n2", attachment);
        assert_eq!(world.step().0, ["delete hsm-agent-lab-a"]);
        assert_eq!(world.step().0, ["create hsm-agent-lab-a"]);
        world.pods[0].terminating = true;
        world.add_pod();
        let (actions, outlook) = world.step();
        assert_eq!((actions.is_empty(), matches!(outlook, Outlook::Failing(_))), (waits, waits));
    }
}

#[test]
fn an_upgrade_waits_for_discovery_at_both_steps() {
    let mut world = World::running(usb(5));
    let offers = std::mem::take(&mut world.offers);
    world.manifests.agent_image = "new".into();
    assert!(matches!(world.step(), (actions, Outlook::At { .. }) if actions.is_empty()));
    world.offers = offers;
    assert_eq!(world.step().0, ["update hsm-agent-lab-a"]);

    world.pods.clear();
    world.add_pod();
    world.offers.clear();
    assert_eq!(world.step(), (vec![], Outlook::Starting));
    world.seconds = 30;
    assert!(matches!(world.step().1, Outlook::Failing(why) if why.contains("does not offer")));
}

#[test]
fn an_edit_is_repaired_once_and_a_restart_is_kept() {
    let mut world = World::running(usb(5));
    let mut edited = json!(*world.deployments[0]);
    edited["metadata"]["generation"] = json!(2);
    edited["spec"]["template"]["spec"]["hostNetwork"] = json!(true);
    edited["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] =
        json!("noon");
    world.deployments = vec![serde_json::from_value(edited).unwrap()];
    assert_eq!(world.step().0, ["update hsm-agent-lab-a"]);
    let repaired = json!(*world.deployments[0]).to_string();
    assert!(world.is_quiet() && repaired.contains("noon") && !repaired.contains("hostNetwork"));
}

#[test]
fn a_look_alike_gets_another_name_and_a_second_device_no_agent() {
    let mut world = World::running(usb(5));
    let (actions, outlook) = world.step_for("other", "a");
    assert!(actions.is_empty() && matches!(outlook, Outlook::Failing(why) if why.contains("HSMDevice lab")));
    assert!(world.step_for("lab", "A").0[0].starts_with("create hsm-agent-lab-a-"));
    assert!(world.is_quiet() && world.step_for("lab", "A").0.is_empty());
}

#[test]
fn the_go_operators_agent_goes_first() {
    let mut world = World::running(usb(5));
    let mut inherited = (*world.deployments[0]).clone();
    inherited.spec = None;
    assert!(observed::is_agent(&inherited));
    world.deployments = vec![Arc::new(inherited)];
    assert!(world.is_quiet());

    world.deployments.clear();
    world.pods = vec![PodView {
        component: AGENT.into(),
        device: "lab".into(),
        node: "n1".into(),
        ..Default::default()
    }];
    assert_eq!(world.step().0, ["create hsm-agent-lab-a"]);
    world.add_pod();
    assert!(world.is_quiet(), "an index-named agent does not say which token it holds");
    world.pods.remove(0);
    assert_eq!(world.step().0, ["lift pod-1"]);
}

#[test]
fn a_pod_is_bound_only_if_the_scheduler_misses_nothing_but_the_token() {
    let lacks_token = "0/2 nodes are available: 1 Insufficient hsm.j5t.io/a, 1 node(s) didn't satisfy plugin(s) [NodeAffinity].";
    for (objection, rejected, bound) in [
        (lacks_token, false, true),
        (lacks_token, true, false),
        ("0/1 nodes are available: 1 Insufficient hsm.j5t.io/a, 1 Insufficient memory.", false, false),
        ("0/1 nodes are available: 1 Insufficient hsm.j5t.io/a, 1 Too many pods.", false, false),
        ("0/1 nodes are available: 1 node(s) were unschedulable.", false, false),
    ] {
        let mut world = World::running(usb(5));
        (world.pods[0].address, world.pods[0].unschedulable, world.rejected) =
            (None, Some(objection.into()), rejected);
        assert_eq!(world.step().0, Vec::from_iter(bound.then_some("bind pod-0 to n1")), "{objection}");
    }
}
