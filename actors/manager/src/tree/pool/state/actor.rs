//! Saves the pool's state in the background, so that a burst of writes to the store costs one request.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::{StateError, StateSecret};
use crate::shared::{Cluster, pace::Pace};

pub fn saver(cluster: Cluster, state: Arc<StateSecret>) -> Child<Infallible> {
    let make = move || Saver {
        cluster: cluster.clone(),
        state: state.clone(),
        pace: Pace::default(),
        watched: None,
    };
    Child::new("state", make).stop_within(Duration::from_secs(3))
}

struct Saver {
    cluster: Cluster,
    state: Arc<StateSecret>,
    pace: Pace,
    /// The resourceVersion that the watch last showed.
    watched: Option<String>,
}

impl Saver {
    async fn save(&mut self) -> Result<bool, StateError> {
        let (state, cluster) = (&self.state, &self.cluster);
        let watched = cluster.secret_revision(&cluster.home_key(&state.secret_name));
        if watched != self.watched {
            state.note_watched(watched.as_ref()).await?;
            self.watched = watched;
        }
        self.state.save().await
    }
}

impl Worker for Saver {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (state, cluster) = (&self.state, &self.cluster);
        cx.keep([
            state.subscribe(cx.waker()),
            state.store.subscribe_all(cx.waker()),
            cluster.caches.secrets.subscribe(cluster.home_key(&state.secret_name), cx.waker()),
        ]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        if self.state.store.awaits_save() {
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
            && let Err(error) = self.state.save().await
        {
            tracing::warn!("{error}");
        }
    }
}
