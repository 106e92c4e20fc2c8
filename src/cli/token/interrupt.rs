//! Ctrl-C and SIGTERM end the tool between two calls to the token, never inside one.

use std::{io, sync::Arc, time::Duration};

use hsm_agent::hardware::Calls;
use tokio::signal::unix::{SignalKind, signal};

/// Longer than any write takes; a call that lasts this long has hung.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn only_between(calls: Arc<Calls>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let received = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
            }
        });
        eprintln!("Interrupted: each secret is whole, old or new. Run the command again to finish it.");
        calls.stop(PATIENCE);
        std::process::exit(128 + received.as_raw_value());
    })?;
    Ok(())
}
