//! The pool actor: it loads the pool's state, admits tokens, and keeps a child for each token and resource.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::{HSMDevice, names::pool_name, reasons};
use hsm_supervisor::{Child, Context, Outcome, Worker};
use tokio::time::Instant;

use super::{
    Parts, Pool, admission, catalog, pin as pin_secret,
    residents::Residents,
    state::{self as ledger, Ledger, LedgerError},
    status,
};
use crate::{
    kube::RETRY,
    tree::{
        Manager,
        pool::device::{self, TokenState},
    },
};
use hsm_store::{Serial, Store};
use hsm_supervisor::Subscription;

/// How long a start waits for every token to open before it serves from those that did. Opening a
/// full token under OpenSC takes about 16 s.
const OPENING_DEADLINE: Duration = Duration::from_secs(30);

pub fn pool(manager: &Manager, name: Arc<str>) -> Child<Infallible> {
    let (manager, child) = (manager.clone(), format!("pool/{}", pool_name(&name)));
    let make = move || PoolActor { manager: manager.clone(), name: name.clone(), running: None, failures: 0 };
    Child::new(child, make).one_of_many().stop_within(Duration::from_secs(26))
}

struct PoolActor {
    manager: Manager,
    name: Arc<str>,
    running: Option<Running>,
    failures: usize,
}

struct Running {
    pool: Pool,
    residents: Residents,
    opening_ends: Instant,
    _inputs: Vec<Subscription>,
}

impl Worker for PoolActor {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.manager.device(&self.name) else {
            // The root is about to remove this actor, unless a namesake appears first.
            cx.wake_after("retry", RETRY.first);
            return Ok(());
        };
        if self.running.is_none() {
            match Ledger::load(&self.manager, &self.name).await {
                Ok((ledger, marks)) => {
                    self.running = Some(self.open(ledger, Store::new(marks), &device, cx).await)
                }
                Err(error) => {
                    cx.wake_after("retry", RETRY.delay(self.failures));
                    self.failures += 1;
                    cx.report().troubled(reasons::STATE_UNAVAILABLE, error.to_string());
                    // The retry writes it again.
                    let _ = status::refuse(
                        &self.manager,
                        &device,
                        reasons::STATE_UNAVAILABLE,
                        &error.to_string(),
                    )
                    .await;
                }
            }
        }
        let Some(running) = &mut self.running else { return Ok(()) };
        if running.pool.ledger.superseded.get() {
            return Err(LedgerError::Superseded(running.pool.ledger.secret_name.clone()).into());
        }
        running.pool.store.configure(device.spec.mirrors(), device.spec.min_copies());
        running.follow_tokens(&device, cx).await;
        running.residents.follow(cx).await;
        cx.report().healthy(if running.pool.store.has_started() { "Running" } else { "Opening" });
        Ok(())
    }

    /// So that no status records the agents' going.
    fn ending(&mut self) {
        self.running.iter().for_each(|running| running.pool.store.close());
    }
}

impl PoolActor {
    async fn open(&self, ledger: Ledger, store: Store, device: &HSMDevice, cx: &mut Context) -> Running {
        store.configure(device.spec.mirrors(), device.spec.min_copies());
        let pool = Pool(Arc::new(Parts {
            name: self.name.clone(),
            manager: self.manager.clone(),
            secrets: crate::shared::secret_store::SecretStore::new(
                self.name.clone(),
                self.manager.cluster.clone(),
                store.clone(),
            ),
            store,
            ledger,
            survey: Default::default(),
            tokens: Default::default(),
            secret_pin: Default::default(),
            devices: Default::default(),
            rotating: Default::default(),
        }));
        let inputs = vec![
            self.manager.caches.devices.subscribe_all(cx.waker()),
            pool.survey.subscribe(cx.waker()),
            pool.tokens.subscribe(cx.waker()),
            pool.ledger.subscribe(cx.waker()),
            pool.ledger.superseded.subscribe(cx.waker()),
        ];
        cx.spawn(ledger::saver(&pool)).await;
        cx.spawn(pin_secret::reader(&pool)).await;
        cx.spawn(self.manager.platform.discovery(&pool)).await;
        cx.spawn(catalog::catalog(&pool.store)).await;
        cx.spawn(status::writer(&pool)).await;
        let opening_ends = Instant::now() + OPENING_DEADLINE;
        cx.wake_after("opening", OPENING_DEADLINE);
        self.manager.pools.update(|pools| {
            pools.insert(self.name.clone(), pool.clone());
            true
        });
        Running { residents: Residents::new(&pool, cx), pool, opening_ends, _inputs: inputs }
    }
}

impl Running {
    async fn follow_tokens(&mut self, device: &HSMDevice, cx: &mut Context) {
        let (pool, survey) = (&self.pool, self.pool.survey.get());
        let mut serials: BTreeSet<Serial> =
            survey.tokens().map(|(_, token)| token.serial.as_str().into()).collect();
        serials.extend(pool.ledger.change(|state| {
            admission::admit(&device.spec, &survey, state);
            state.members.keys().cloned().collect::<Vec<_>>()
        }));
        pool.store.set_admitted(pool.ledger.read(|state| {
            let admitted = |serial: &&Serial| admission::is_admitted(&device.spec, state, serial);
            state.members.keys().filter(admitted).cloned().collect()
        }));
        cx.retain_children(device::PREFIX, |serial| serials.contains(serial));
        pool.devices.lock().retain(|serial, _| serials.contains(serial));
        pool.tokens.update(|tokens| tokens.extract_if(.., |serial, _| !serials.contains(serial)).count() > 0);
        for serial in &serials {
            cx.spawn(device::device(pool, serial)).await;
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
        let is_this = |listed: &Pool| Arc::ptr_eq(&listed.0, &pool.0);
        pool.manager
            .pools
            .update(|pools| pools.get(&pool.name).is_some_and(is_this) && pools.remove(&pool.name).is_some());
    }
}
