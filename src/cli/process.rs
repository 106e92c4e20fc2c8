//! What every long-running mode needs of its process.

use std::time::Duration;

use hsm_supervisor::Outcome;
use tokio::signal::unix::{SignalKind, signal};

/// Runs `main`, giving it a future that completes on SIGTERM or SIGINT.
pub fn serve<F: Future<Output = Outcome> + Send + 'static>(main: impl FnOnce(Shutdown) -> F) -> Outcome {
    // Without a bound, a large node would cost a thread and an allocator arena for each of its cores.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // On a worker, whose allocator arena then reuses what start-up has freed.
        tokio::spawn(main(Box::pin(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("shutting down");
        })))
        .await?
    });
    // A blocking read of standard input, or a hung PKCS#11 call, must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}

pub type Shutdown = futures::future::BoxFuture<'static, ()>;
