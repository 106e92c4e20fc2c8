//! Two `standalone --leader-elect` processes, restarted as a kubelet would.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use hsm_harness::{Cluster, ManagerAccount, Process, free_port};
use hsm_manager::tree::lease::LEASE_NAME;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    history::{Event, Reign},
    layout::HOME,
    proxy::Proxy,
    world::World,
};

const DEPOSED: &str = "no longer holds the Lease";
const ASKED_TO_PANIC: &str = "a test asked for this panic";

pub struct Manager {
    pub name: &'static str,
    pub process: Mutex<Process>,
    pub proxy: Arc<Proxy>,
    pub api_port: u16,
    metrics_port: u16,
    /// A fault has it, and will start it again.
    pub held_down: AtomicBool,
    log_file: PathBuf,
    pub account: ManagerAccount,
}

impl Manager {
    async fn start(
        name: &'static str,
        binary: &Path,
        plane: &Path,
        cluster: &Cluster,
        output: &Path,
    ) -> Self {
        let (proxy, api_port, metrics_port) = (Proxy::start(plane).await, free_port(), free_port());
        let flags = format!(
            "standalone --namespace={HOME} --leader-elect --replica-name={name} --api-port={api_port} \
             --metrics-bind-address=127.0.0.1:{metrics_port} --api-rate-limit=0"
        );
        let mut command = Command::new(binary);
        command.args(flags.split(' ')).env("HSM_PANIC_ON_RESTART", "1");
        let account = ManagerAccount::install(cluster, HOME, name, &mut command).await;
        account.connect_through(&format!("http://127.0.0.1:{}", proxy.port));
        // A killed manager leaves the directories of its agents' sockets.
        command.env("TMPDIR", plane).env("NO_PROXY", "127.0.0.1");
        // The first backtrace loads some 35 MiB of symbols for good, which would pass for growth, or hide it.
        command.env("RUST_BACKTRACE", "0");
        let (process, log_file) = (Process::spawn(name, command).into(), output.join(format!("{name}.log")));
        Self { name, process, proxy, api_port, metrics_port, held_down: false.into(), log_file, account }
    }

    pub fn id(&self) -> u32 {
        self.process.lock().id()
    }

    /// The process of the agent that it runs for a token.
    pub fn agent(&self, serial: &str) -> Option<u32> {
        self.process.lock().children_with(&format!("--serial={serial}")).first().copied()
    }

    pub async fn metrics(&self, world: &World) -> Option<String> {
        let url = format!("http://127.0.0.1:{}/metrics", self.metrics_port);
        world.api.http.get(url).send().await.ok()?.text().await.ok()
    }

    pub fn kill_agent(&self, serial: &str) {
        let agent = self.agent(serial).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        agent.map(|agent| kill_process(agent, Signal::KILL));
    }

    /// Losing the Lease is the only reason for a manager to end by itself.
    fn revive(&self, world: &World) {
        let mut process = self.process.lock();
        let Some(status) = process.exit_status().filter(|_| !self.held_down.load(Ordering::Relaxed)) else {
            return;
        };
        let log = process.log();
        let last_words = log.lines().rev().find(|line| line.starts_with("Error: ") || line.contains(DEPOSED));
        if status.code() != Some(1) || !last_words.is_some_and(|line| line.contains(DEPOSED)) {
            world
                .history
                .record(Event::Crash { what: format!("{} ended with {status}: {last_words:?}", self.name) });
        }
        process.restart();
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        std::fs::write(&self.log_file, self.process.lock().log()).ok();
    }
}

pub struct Managers {
    pub both: [Manager; 2],
    leader: AtomicUsize,
    lease_revision: watch::Sender<Option<String>>,
    pub pool_panics: AtomicU64,
}

impl Managers {
    pub async fn start(binary: &Path, plane: &Path, cluster: &Cluster, output: &Path) -> Self {
        let start = |name| Manager::start(name, binary, plane, cluster, output);
        Self {
            both: [start("manager-1").await, start("manager-2").await],
            leader: 0.into(),
            lease_revision: watch::Sender::default(),
            pool_panics: 0.into(),
        }
    }

    /// The one that the Lease named when it was last read.
    pub fn leader(&self) -> &Manager {
        &self.both[self.leader.load(Ordering::Relaxed)]
    }

    pub fn standby(&self) -> &Manager {
        &self.both[1 - self.leader.load(Ordering::Relaxed)]
    }

    pub fn reign(&self, manager: &Manager) -> Reign {
        (manager.id(), self.pool_panics.load(Ordering::Relaxed))
    }

    /// Waits a while for the Lease to be renewed twice, since the first may have been begun long before.
    pub async fn await_fresh_term(&self) {
        let mut revisions = self.lease_revision.subscribe();
        for _ in 0..2 {
            let last = revisions.borrow().clone();
            timeout(Duration::from_secs(10), revisions.wait_for(|now| *now != last)).await.map(drop).ok();
        }
    }

    pub async fn keep_running(&self, world: &World) {
        let leases = world.cluster.api::<Lease>(HOME);
        loop {
            self.both.iter().for_each(|manager| manager.revive(world));
            if let Ok(Ok(lease)) = timeout(Duration::from_secs(2), leases.get(LEASE_NAME)).await
                && let Some(holder) = lease.spec.and_then(|spec| spec.holder_identity)
                && let Some(index) = self.both.iter().position(|manager| manager.name == holder)
            {
                self.leader.store(index, Ordering::Relaxed);
                self.lease_revision.send_replace(lease.metadata.resource_version);
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Ends both without warning, so that the tokens show what was durable, and reads their logs.
    pub fn stop(&self, world: &World) {
        for manager in &self.both {
            let mut process = manager.process.lock();
            process.kill();
            let log = process.log();
            let panics =
                log.lines().zip(log.lines().skip(1)).filter(|(place, _)| place.contains(" panicked at "));
            for (place, message) in panics.filter(|(_, message)| !message.contains(ASKED_TO_PANIC)) {
                world.history.record(Event::Crash { what: format!("{place} {message}") });
            }
            world.history.record(Event::Expired { watches: manager.proxy.expired() });
        }
    }
}
