//! Bounds how many actors use the API server at once.
//!
//! An actor that has to wait returns from its handler and is woken for its turn. So a backlog of ten thousand
//! holds no half-built request, and any of them can still notice that its work has become urgent.

use std::sync::Arc;

use hsm_supervisor::{Context, Task};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Enough to keep an API server busy, and well below its default limit of 200 writes in flight.
const ROUTINE_TURNS: usize = 32;
const URGENT_TURNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// First syncs and status updates, which come in floods.
    Routine,
    /// Something has changed since the actor first looked.
    Urgent,
}

#[derive(Clone)]
pub struct Turns {
    routine: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            routine: Arc::new(Semaphore::new(ROUTINE_TURNS)),
            urgent: Arc::new(Semaphore::new(URGENT_TURNS)),
        }
    }
}

/// Ends when dropped.
pub type Turn = OwnedSemaphorePermit;

/// A place in a lane's queue. Dropping it gives the place up.
pub struct Ticket {
    lane: Lane,
    turn: oneshot::Receiver<Turn>,
    _waiting: Task,
}

impl Turns {
    /// A turn now, or else a ticket and a wake-up later. `ticket` is the one from the last call, if any.
    pub fn take(&self, ticket: Option<Ticket>, lane: Lane, cx: &Context) -> Result<Turn, Ticket> {
        if let Some(mut ticket) = ticket {
            match ticket.turn.try_recv() {
                Ok(turn) => return Ok(turn),
                Err(_) if ticket.lane == lane => return Err(ticket),
                Err(_) => {}
            }
        }
        let queue = if lane == Lane::Urgent { &self.urgent } else { &self.routine }.clone();
        if let Ok(turn) =
            self.routine.clone().try_acquire_owned().or_else(|_| queue.clone().try_acquire_owned())
        {
            return Ok(turn);
        }
        let ((grant, turn), waker) = (oneshot::channel(), cx.waker());
        let waiting = cx.task(async move {
            if grant.send(queue.acquire_owned().await?).is_ok() {
                waker.wake();
            }
            Ok(())
        });
        Err(Ticket { lane, turn, _waiting: waiting })
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hsm_supervisor::{Child, Inspector, Outcome, Restart, Tree, Worker};

    use super::*;

    /// Fills the routine lane, queues behind it, and says when its turn has come.
    struct Probe {
        turns: Turns,
        held: Vec<Turn>,
        ticket: Option<Ticket>,
        done: Arc<tokio::sync::Notify>,
    }

    impl Worker for Probe {
        type Message = Infallible;

        async fn wake(&mut self, cx: &mut Context) -> Outcome {
            if self.ticket.is_some() {
                assert!(self.turns.take(self.ticket.take(), Lane::Routine, cx).is_ok());
                self.done.notify_one();
                return Ok(());
            }
            self.held = std::iter::from_fn(|| self.turns.take(None, Lane::Routine, cx).ok()).collect();
            assert_eq!(self.held.len(), ROUTINE_TURNS);
            let queued = self.turns.take(None, Lane::Routine, cx).err();
            assert!(self.turns.take(queued, Lane::Urgent, cx).is_ok());
            self.ticket = self.turns.take(None, Lane::Routine, cx).err();
            self.held.pop();
            Ok(())
        }
    }

    #[tokio::test]
    async fn urgent_work_leaves_the_backlog_and_the_rest_is_woken_in_turn() {
        let done = Arc::new(tokio::sync::Notify::new());
        let signal = done.clone();
        let probe =
            move || Probe { turns: Turns::default(), held: Vec::new(), ticket: None, done: signal.clone() };
        let child = Child::new("probe", probe).restart(Restart::Never);
        let _tree = Tree::start(child, &Inspector::default()).await.unwrap();
        tokio::time::timeout(std::time::Duration::from_secs(60), done.notified()).await.unwrap();
    }
}
