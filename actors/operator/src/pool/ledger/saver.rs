//! Saves the pool's state in the background, so that a burst of writes to the store costs one request.

use std::{convert::Infallible, time::Duration};

use hsm_supervisor::{Child, Context, Outcome, Worker};
use tokio::time::Instant;

use crate::{kubernetes::RETRY, pool::Pool, signal::Subscription};

const AT_MOST_EVERY: Duration = Duration::from_millis(500);

pub fn saver(pool: &Pool) -> Child<Infallible> {
    let pool = pool.clone();
    let make = move || Saver {
        pool: pool.clone(),
        not_before: Instant::now(),
        failures: 0,
        existed: false,
        _inputs: Vec::new(),
    };
    Child::new("state", make).stop_within(Duration::from_secs(3))
}

struct Saver {
    pool: Pool,
    not_before: Instant,
    failures: usize,
    existed: bool,
    _inputs: Vec<Subscription>,
}

impl Worker for Saver {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (pool, manager) = (&self.pool, &self.pool.manager);
        self._inputs = vec![
            pool.ledger.subscribe(cx.waker()),
            pool.store.subscribe_all(cx.waker()),
            manager.caches.secrets.subscribe(manager.home_key(&pool.ledger.secret_name), cx.waker()),
        ];
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (pool, manager) = (&self.pool, &self.pool.manager);
        if let Some(wait) = self.not_before.checked_duration_since(Instant::now()) {
            cx.wake_after("save", wait);
            return Ok(());
        }
        let exists = manager.caches.secrets.get(&manager.home_key(&pool.ledger.secret_name)).is_some();
        if std::mem::replace(&mut self.existed, exists) && !exists {
            pool.ledger.note_deleted().await;
        }
        match pool.save().await {
            Ok(wrote) => {
                self.failures = 0;
                self.not_before = Instant::now() + if wrote { AT_MOST_EVERY } else { Duration::ZERO };
                cx.report().healthy("Saved");
            }
            Err(error) => {
                let delay = RETRY.delay(self.failures);
                (self.failures, self.not_before) = (self.failures + 1, Instant::now() + delay);
                cx.wake_after("save", delay);
                cx.report().troubled(hsm_crds::reasons::API_ERROR, error.to_string());
            }
        }
        Ok(())
    }

    async fn stop(&mut self) {
        if self.existed
            && let Err(error) = self.pool.save().await
        {
            tracing::warn!("{error}");
        }
    }
}
