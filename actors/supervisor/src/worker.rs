//! What an actor does.

use std::{any::Any, error::Error};

use futures::future::BoxFuture;

use crate::Context;

pub type Failure = Box<dyn Error + Send + Sync>;

/// An error, like a panic, fails the actor. An outage is not one: report it and set a timer.
pub type Outcome<T = ()> = Result<T, Failure>;

/// An error and its causes on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Each future is boxed when it is called for, so an idle actor does not pay for its size.
pub trait Worker: Send + 'static {
    /// `std::convert::Infallible` for an actor that is only woken.
    type Message: Send + 'static;

    /// Runs first in each life of the actor, and is followed by one `wake`.
    fn start(&mut self, _cx: &mut Context) -> impl Future<Output = Outcome> + Send {
        async { Ok(()) }
    }

    /// Something may have changed, or a timer is due. Wake-ups that arrive before this runs are one.
    fn wake(&mut self, _cx: &mut Context) -> impl Future<Output = Outcome> + Send {
        async { Ok(()) }
    }

    fn handle(&mut self, _message: Self::Message, _cx: &mut Context) -> impl Future<Output = Outcome> + Send {
        async { Ok(()) }
    }

    /// Runs before the children are stopped, whether this life ends in order or by a failure.
    fn ending(&mut self) {}

    /// Runs on an orderly stop, after the children's. Clean-up after a failure belongs in `Drop`.
    fn stop(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A worker without its type, so that ractor's machinery is compiled once.
pub(crate) trait AnyWorker: Send {
    fn start<'a>(&'a mut self, cx: &'a mut Context) -> BoxFuture<'a, Outcome>;
    fn wake<'a>(&'a mut self, cx: &'a mut Context) -> BoxFuture<'a, Outcome>;
    fn handle<'a>(&'a mut self, message: Box<dyn Any + Send>, cx: &'a mut Context) -> BoxFuture<'a, Outcome>;
    fn ending(&mut self);
    fn stop(&mut self) -> BoxFuture<'_, ()>;
}

impl<W: Worker> AnyWorker for W {
    fn start<'a>(&'a mut self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(Worker::start(self, cx))
    }

    fn wake<'a>(&'a mut self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(Worker::wake(self, cx))
    }

    fn handle<'a>(&'a mut self, message: Box<dyn Any + Send>, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        match message.downcast() {
            Ok(message) => Box::pin(Worker::handle(self, *message, cx)),
            // `Child::at` ties an address to its worker's message type, so this is a fault of ours.
            Err(_) => Box::pin(async { Err("a message of another actor's type".into()) }),
        }
    }

    fn ending(&mut self) {
        Worker::ending(self);
    }

    fn stop(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(Worker::stop(self))
    }
}
