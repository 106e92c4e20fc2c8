//! What every long-running mode needs of its process.

use std::time::Duration;

use hsm_supervisor::Outcome;
use tokio::signal::unix::{SignalKind, signal};

/// Runs `main`, giving it a future that completes on SIGTERM or SIGINT.
pub fn serve<F: Future<Output = Outcome> + Send + 'static>(main: impl FnOnce(Shutdown) -> F) -> Outcome {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    reuse_freed_memory();
    // Without a bound, a large node would cost a thread for each of its cores.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // As a task, so that a panic too leads to the bounded shutdown below.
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

/// By default glibc keeps what a thread frees for that thread's arena, and stops giving large blocks back. A process
/// would then be killed at its memory limit while much of its memory is free.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the allocator's settings are a C function")]
fn reuse_freed_memory() {
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: it takes two numbers, and no other thread has started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

pub type Shutdown = futures::future::BoxFuture<'static, ()>;
