//! Keeps an actor for each such resource.

use std::convert::Infallible;

use hsm_crds::{HSMDevice, HSMPushSecret, HSMSecret, ParentRef};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::{device::Misplaced, push::UnboundPush, secret::UnboundSecret};
use crate::shared::{
    Cluster,
    driver::{Follower, fingerprint},
};

pub fn child(cluster: &Cluster) -> Child<Infallible> {
    let cluster = cluster.clone();
    Child::new("unbound", move || Unbound { cluster: cluster.clone(), followers: None, devices: 0 })
        .budget(None)
}

struct Unbound {
    cluster: Cluster,
    followers: Option<Followers>,
    /// A fingerprint of all that decides which pool a resource gets.
    devices: u64,
}

type Followers = (Follower<UnboundSecret>, Follower<UnboundPush>, Follower<Misplaced>);

impl Worker for Unbound {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (cluster, settings) = (&self.cluster, &self.cluster.settings);
        let (secrets, pushes, devices) = self.followers.get_or_insert_with(|| {
            cx.keep([cluster.caches.devices.subscribe_all(cx.waker())]);
            let (secrets, pushes) =
                (Follower::new("secret", cluster, cx), Follower::new("push", cluster, cx));
            (secrets, pushes, Follower::new("device", cluster, cx))
        });
        let at_home = cluster.caches.devices.list_in(&settings.namespace);
        let at_home = fingerprint(at_home.iter().map(|(key, it)| (key, it.is_default())).collect::<Vec<_>>());
        if std::mem::replace(&mut self.devices, at_home) != at_home {
            secrets.reconsider_all();
            pushes.reconsider_all();
        }
        let is_unbound = |parent: &Option<ParentRef>, device: Option<&str>| {
            settings.serves(parent.as_ref()) && cluster.bind(device).is_err()
        };
        let wanted = |it: &HSMSecret| is_unbound(&it.spec.parent_ref, it.spec.device());
        secrets.follow(cx, wanted, cluster, UnboundSecret::new).await;
        let wanted = |it: &HSMPushSecret| is_unbound(&it.spec.parent_ref, it.spec.device());
        pushes.follow(cx, wanted, cluster, UnboundPush::new).await;
        devices.follow(cx, |it: &HSMDevice| Misplaced::is_for(it, cluster), cluster, Misplaced::new).await;
        cx.report().healthy("Watching");
        Ok(())
    }
}
