//! Saves the pool's state in the background, so that a burst of writes to the store costs one request.

use std::{convert::Infallible, time::Duration};

use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::LedgerError;
use crate::{shared::retry::Pace, tree::pool::Pool};
use hsm_supervisor::Subscription;

pub fn saver(pool: &Pool) -> Child<Infallible> {
    let pool = pool.clone();
    let make =
        move || Saver { pool: pool.clone(), pace: Pace::default(), watched: None, _inputs: Vec::new() };
    Child::new("state", make).stop_within(Duration::from_secs(3))
}

struct Saver {
    pool: Pool,
    pace: Pace,
    /// The resourceVersion that the watch last showed.
    watched: Option<String>,
    _inputs: Vec<Subscription>,
}

impl Saver {
    async fn save(&mut self) -> Result<bool, LedgerError> {
        let (ledger, manager) = (&self.pool.ledger, &self.pool.manager);
        let watched = manager.secret_revision(&manager.home_key(&ledger.secret_name));
        if watched != self.watched {
            ledger.note_watched(watched.as_ref()).await?;
            self.watched = watched;
        }
        self.pool.save().await
    }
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
        if self.pool.store.awaits_save() {
            self.pace.hurry();
        }
        if self.pace.allows(cx) {
            let saved = self.save().await;
            self.pace.note(saved.map_err(|error| error.to_string()), "Saved", cx);
        }
        Ok(())
    }

    async fn stop(&mut self) {
        if self.watched.is_some()
            && let Err(error) = self.pool.save().await
        {
            tracing::warn!("{error}");
        }
    }
}
