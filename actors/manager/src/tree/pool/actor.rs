//! The pool actor: it loads the pool's state, admits tokens, and keeps a child for each token and resource.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::{HSMDevice, names::pool_name, reasons};
use hsm_store::Serial;
use hsm_supervisor::{Child, Context, Outcome, Retry, Subscription, Worker};
use kube::Api;
use tokio::time::Instant;

use super::{
    Pool, Pools, backup, catalog,
    device::{self, Handles, TokenState},
    discovery, pin,
    resources::ResourceActors,
    sealing,
    state::{self, StateError, StateSecret, admission},
    status,
};
use crate::{shared::PoolObjects, tree::workloads::Platform};

/// How long a start waits for every token to open before it serves from those that did. Opening a
/// full token under OpenSC takes about 16 s.
const OPENING_DEADLINE: Duration = Duration::from_secs(30);

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// It lists itself in `pools` for as long as it serves.
pub fn pool(objects: PoolObjects, platform: Platform, pools: Pools) -> Child<Infallible> {
    let name = format!("pool/{}", pool_name(&objects.name));
    let make = move || PoolActor {
        objects: objects.clone(),
        platform: platform.clone(),
        pools: pools.clone(),
        running: None,
        retry: Retry::default(),
    };
    Child::new(name, make).one_of_many().stop_within(Duration::from_secs(26))
}

struct PoolActor {
    objects: PoolObjects,
    platform: Platform,
    pools: Pools,
    running: Option<Running>,
    retry: Retry,
}

struct Running {
    pool: Pool,
    pools: Pools,
    resources: ResourceActors,
    opening_ends: Instant,
    _inputs: Vec<Subscription>,
}

impl Worker for PoolActor {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.objects.device() else {
            // The root is about to remove this actor, unless an HSMDevice of that name appears first.
            cx.wake_after("retry", LOOK_AGAIN_AFTER);
            return Ok(());
        };
        if self.running.is_none() {
            let PoolObjects { name, cluster } = &self.objects;
            let secrets = Api::namespaced(cluster.client.clone(), &cluster.settings.namespace);
            match StateSecret::load(secrets, name).await {
                Ok(state) => self.running = Some(self.open(state.into(), &device, cx).await),
                Err(error) => {
                    self.retry.failed(cx);
                    cx.report().troubled(reasons::STATE_UNAVAILABLE, error.to_string());
                    // The retry writes it again.
                    let _ = status::refuse(cluster, &device, reasons::STATE_UNAVAILABLE, &error.to_string())
                        .await;
                }
            }
        }
        let Some(running) = &mut self.running else { return Ok(()) };
        if running.pool.state.superseded.get() {
            return Err(StateError::Superseded(running.pool.state.secret_name.clone()).into());
        }
        running.pool.store.configure(
            device.spec.mirrors(),
            device.spec.min_copies(),
            device.spec.retention(),
        );
        running.follow_tokens(&device, &self.platform, cx).await;
        running.resources.follow(cx).await;
        cx.report().healthy(if running.pool.store.has_started() { "Running" } else { "Opening" });
        Ok(())
    }

    /// Closes the store before the agents stop, so that no status reports their stopping as an outage.
    fn ending(&mut self) {
        self.running.iter().for_each(|running| running.pool.store.close());
    }
}

impl PoolActor {
    async fn open(&self, state: Arc<StateSecret>, device: &HSMDevice, cx: &mut Context) -> Running {
        let (objects, store) = (&self.objects, &state.store);
        store.configure(device.spec.mirrors(), device.spec.min_copies(), device.spec.retention());
        let pool = Pool::new(Handles {
            objects: objects.clone(),
            store: store.clone(),
            state: state.clone(),
            survey: Arc::default(),
            secret_pin: Arc::default(),
            backup: Arc::default(),
            keyring: Arc::default(),
            tokens: Arc::default(),
        });
        let inputs = vec![
            objects.cluster.caches.devices.subscribe_all(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.tokens.subscribe(cx.waker()),
            state.subscribe(cx.waker()),
            state.superseded.subscribe(cx.waker()),
        ];
        cx.spawn(state::saver(objects.cluster.clone(), state.clone())).await;
        cx.spawn(pin::reader(objects.clone(), pool.secret_pin.clone())).await;
        let saved_members = state.saved_members.clone();
        cx.spawn(discovery::discovery(&self.platform, objects.clone(), pool.survey.clone(), saved_members))
            .await;
        cx.spawn(catalog::catalog(store)).await;
        cx.spawn(backup::backer(objects.clone(), store.clone(), pool.backup.clone())).await;
        cx.spawn(sealing::keeper(store.clone(), pool.keyring.clone(), pool.backup.clone())).await;
        cx.spawn(status::writer(&pool)).await;
        let opening_ends = Instant::now() + OPENING_DEADLINE;
        cx.wake_after("opening", OPENING_DEADLINE);
        self.pools.update(|pools| {
            pools.insert(pool.name.clone(), pool.clone());
            true
        });
        let resources = ResourceActors::new(pool.secrets.clone(), cx);
        Running { resources, pool, pools: self.pools.clone(), opening_ends, _inputs: inputs }
    }
}

impl Running {
    async fn follow_tokens(&mut self, device: &HSMDevice, platform: &Platform, cx: &mut Context) {
        let (pool, survey) = (&self.pool, self.pool.survey.get());
        let mut serials: BTreeSet<Serial> =
            survey.tokens().map(|(_, token)| token.serial.as_str().into()).collect();
        serials.extend(pool.state.modify(|state| {
            admission::admit(&device.spec, &survey, state);
            state.members.keys().cloned().collect::<Vec<_>>()
        }));
        pool.store.set_admitted(pool.state.read(|state| admission::admitted(&device.spec, state)));
        cx.retain_children(device::PREFIX, |serial| serials.contains(serial));
        pool.devices.lock().retain(|serial, _| serials.contains(serial));
        pool.tokens.update(|tokens| tokens.extract_if(.., |serial, _| !serials.contains(serial)).count() > 0);
        for serial in &serials {
            let address = pool.devices.lock().entry(serial.clone()).or_default().clone();
            cx.spawn(device::device(pool, platform, serial).at(&address)).await;
        }

        let has_opened = |serial| {
            pool.tokens
                .read(|tokens| tokens.get(serial).is_some_and(|token| token.state != TokenState::Starting))
        };
        if (survey.complete && serials.iter().all(has_opened)) || Instant::now() >= self.opening_ends {
            pool.store.finish_start();
            cx.cancel_timer("opening");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let pool = &self.pool;
        // An actor that is killed has no `ending`.
        pool.store.close();
        let is_this = |listed: &Pool| Arc::ptr_eq(&listed.state, &pool.state);
        self.pools
            .update(|pools| pools.get(&pool.name).is_some_and(is_this) && pools.remove(&pool.name).is_some());
    }
}
