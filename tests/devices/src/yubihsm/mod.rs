//! A YubiHSM 2 behind its connector, written from Yubico's command reference.

mod channel;
mod device;

use std::{net::TcpListener, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use self::device::{Capability, Device};

/// The authentication key's id, and its password.
pub const YUBIHSM_PIN: &str = "0002long-password";

type Shared = Arc<Mutex<Device>>;

pub struct YubiHsm {
    device: Shared,
    port: u16,
    _stop: oneshot::Sender<()>,
}

impl YubiHsm {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (device, port) = (Shared::default(), listener.local_addr().unwrap().port());
        // Tests run side by side, and a serial has one owner on a machine.
        device.lock().serial = 10_000_000 + u32::from(port);
        let routes =
            Router::new().route("/connector/status", get(status)).route("/connector/api", post(exchange));
        let (routes, (_stop, stopped)) = (routes.with_state(device.clone()), oneshot::channel());
        // A runtime of its own, since tests block theirs while they run a command.
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::select! {
                    _ = axum::serve(listener, routes).into_future() => {}
                    _ = stopped => {}
                }
            });
        });
        Self { device, port, _stop }
    }

    /// For the file that `YUBIHSM_PKCS11_CONF` names.
    pub fn configuration(&self) -> String {
        format!("connector = http://127.0.0.1:{}\n", self.port)
    }

    pub fn device(&self) -> MutexGuard<'_, Device> {
        self.device.lock()
    }
}

async fn status(State(device): State<Shared>) -> String {
    let status = if device.lock().is_present() { "OK" } else { "NO_DEVICE" };
    format!("status={status}\nserial=*\nversion=3.0.4\npid=1\naddress=127.0.0.1\nport=0\n")
}

async fn exchange(State(device): State<Shared>, message: Bytes) -> Result<Vec<u8>, StatusCode> {
    device.lock().exchange(&message).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}
