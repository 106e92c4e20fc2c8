//! Saves the pool's state in the background, so that a burst of writes to the store costs one request.

use std::{convert::Infallible, time::Duration};

use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::{pool::Pool, reconcile::Pace, signal::Subscription};

pub fn saver(pool: &Pool) -> Child<Infallible> {
    let pool = pool.clone();
    let make =
        move || Saver { pool: pool.clone(), pace: Pace::default(), existed: false, _inputs: Vec::new() };
    Child::new("state", make).stop_within(Duration::from_secs(3))
}

struct Saver {
    pool: Pool,
    pace: Pace,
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
        if !self.pace.allows(cx) {
            return Ok(());
        }
        let exists = manager.caches.secrets.get(&manager.home_key(&pool.ledger.secret_name)).is_some();
        if std::mem::replace(&mut self.existed, exists) && !exists {
            pool.ledger.note_deleted().await;
        }
        self.pace.note(pool.save().await.map_err(|error| error.to_string()), "Saved", cx);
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
