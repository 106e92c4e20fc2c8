//! One token's agent, as a child process.

use std::{
    convert::Infallible,
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use hsm_proto::discovery::Attachment;
use hsm_supervisor::{Backoff, Child, Context, Failure, Outcome, Task, Worker};
use tokio::{net::UnixStream, process::Command, sync::oneshot};
use tonic::transport::Endpoint;

use super::{Control, Wanted};
use crate::{
    shared::PoolObjects,
    tree::{
        pool::discovery::Reach,
        workloads::{Local, agent_flags},
    },
};

/// Time to finish a commit: a half-done destroy leaves an object that cannot be removed.
const FINISH_WITHIN: Duration = Duration::from_secs(20);
/// An agent that does not answer a ping within this is out of reach.
const PING: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum ProcessError {
    #[error("cannot make a private directory for the agent's socket: {0}")]
    Directory(io::Error),
    #[error("cannot start {0}: {1}")]
    Start(PathBuf, io::Error),
    #[error("the agent ended with {0}; its last log lines say why")]
    Ended(ExitStatus),
}

pub fn agent(local: Arc<Local>, pool: PoolObjects, control: Arc<Control>) -> Child<Infallible> {
    let make = move || LocalAgent {
        local: local.clone(),
        pool: pool.clone(),
        control: control.clone(),
        running: None,
    };
    Child::new("agent", make)
        .budget(None)
        .backoff(Backoff::new(Duration::from_millis(100), Duration::from_secs(10)))
        .stop_within(FINISH_WITHIN + Duration::from_secs(1))
}

struct Running {
    flags: Vec<String>,
    attachment: Attachment,
    /// Dropping it ends the process in an orderly way.
    stop: oneshot::Sender<()>,
    ended: tokio::task::JoinHandle<()>,
    watcher: Task,
}

struct LocalAgent {
    local: Arc<Local>,
    pool: PoolObjects,
    control: Arc<Control>,
    running: Option<Running>,
}

impl Worker for LocalAgent {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.control.wanted.subscribe(cx.waker()), self.pool.subscribe_device(cx.waker())]);
        if let Some(failure) = cx.previous_failure() {
            self.control.reach.set(Reach::Failing(failure));
        }
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device() else { return Ok(()) };
        match self.control.wanted.get() {
            Wanted::AsItIs => {}
            Wanted::Gone => self.stop().await,
            Wanted::At(location) => {
                let attachment = location.token.attachment;
                let flags =
                    agent_flags(&self.pool.name, &device.spec, (&self.control.serial, &attachment), None);
                // Unlike a pod, a process finds a token that was attached anew. It may be trying a PIN on it just
                // now, and its successor would not know of a rejection.
                let will_do = |running: &&mut Running| {
                    running.flags == flags
                        && (running.attachment == attachment || self.control.is_looking.get())
                };
                if let Some(running) = self.running.as_mut().filter(will_do) {
                    running.attachment = attachment;
                } else {
                    self.stop().await;
                    self.running = Some(self.launch(flags, attachment, cx)?);
                }
            }
        }
        cx.report().healthy(if self.running.is_some() { "Running" } else { "NotRunning" });
        Ok(())
    }

    async fn stop(&mut self) {
        if let Some(Running { stop, ended, watcher, .. }) = self.running.take() {
            self.control.reach.set(Reach::NotYet);
            drop((watcher, stop));
            // It fails only if the task panicked, and then the process was killed with it.
            let _ = ended.await;
        }
    }
}

impl LocalAgent {
    fn launch(&self, flags: Vec<String>, attachment: Attachment, cx: &Context) -> Result<Running, Failure> {
        // Whoever reaches the socket reads every secret, so only this user may enter its directory.
        let private = Permissions::from_mode(0o700);
        let directory = tempfile::Builder::new()
            .prefix("hsm-agent.")
            .permissions(private)
            .tempdir()
            .map_err(ProcessError::Directory)?;
        let socket = directory.path().join("agent.sock");
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING);
        let mut process = Command::new(&self.local.program)
            .arg("agent")
            .args(flags.iter().chain(&self.local.flags))
            .arg("--socket")
            .arg(&socket)
            // The kernel closes this pipe however we end, so the agent cannot outlive us.
            .arg("--exit-with-stdin")
            .stdin(Stdio::piped())
            .env_remove("KUBECONFIG")
            // Out of the terminal's reach: Ctrl-C stops the tree in order instead.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| ProcessError::Start(self.local.program.clone(), error))?;

        let (stop, stopped) = oneshot::channel();
        let (exit, exited) = oneshot::channel();
        // Not the actor's own task, so that the agent also finishes its commit when the actor fails.
        let ended = tokio::spawn(async move {
            let stdin = process.stdin.take();
            tokio::select! {
                status = process.wait() => drop(exit.send(status)),
                _ = stopped => {
                    drop(stdin);
                    if tokio::time::timeout(FINISH_WITHIN, process.wait()).await.is_err() {
                        let _ = process.kill().await;
                    }
                }
            }
            drop(directory);
        });
        let control = self.control.clone();
        let announce = async move {
            while UnixStream::connect(&socket).await.is_err() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            control.reach.set(Reach::At(Arc::new(endpoint.connect_lazy())));
            std::future::pending().await
        };
        let watcher = cx.task(async move {
            tokio::select! {
                Ok(status) = exited => Err(ProcessError::Ended(status?).into()),
                never = announce => never,
            }
        });
        Ok(Running { flags, attachment, stop, ended, watcher })
    }
}
