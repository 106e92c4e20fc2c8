//! The `metrics-certificate` actor: watches the end of a certificate that is supplied as a file.

use std::{convert::Infallible, path::PathBuf, time::Duration};

use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;

use super::expiry::{Expiries, Expiry};

/// The actor's name, and the certificate's in the metrics.
const NAME: &str = "metrics-certificate";
/// Nothing announces a new file.
const INTERVAL: Duration = Duration::from_secs(60);
/// Ours by default, and that of most issuers.
const RENEW_BEFORE: Duration = Duration::from_secs(30 * 86_400);

pub fn metrics_certificate(file: PathBuf, expiries: Expiries) -> Child<Infallible> {
    Child::new(NAME, move || Supplied { file: file.clone(), expiries: expiries.clone() })
}

struct Supplied {
    file: PathBuf,
    expiries: Expiries,
}

impl Worker for Supplied {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (file, now) = (self.file.display(), Timestamp::now());
        let chain = std::fs::read(&self.file).unwrap_or_default();
        let Some(expiry) = Expiry::of(&chain, b"", RENEW_BEFORE) else {
            cx.report().troubled("Waiting", format!("no certificate can be read from {file}; put one there"));
            cx.wake_after("read", INTERVAL);
            return Ok(());
        };
        self.expiries.modify(|all| all.insert(NAME.into(), expiry));
        match expiry.trouble(now) {
            Some((state, what)) => {
                cx.report().troubled(
                    state,
                    format!("the certificate {file} {what}; replace it, which needs no restart"),
                );
            }
            None => cx.report().healthy("Valid"),
        }
        cx.wake_after("read", expiry.next_change(now).min(INTERVAL));
        Ok(())
    }
}
