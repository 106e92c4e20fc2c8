//! Runs the engine in a process of its own, which the kernel ends if a template takes too much. Its copies of the
//! values end with it.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    process::Stdio,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, process::Command, sync::Semaphore};
use zeroize::Zeroizing;

use super::{Data, Purpose, Strings, TemplateError, engine};
use crate::bytes::Base64;

/// The subcommand under which this program must call [`serve_sandbox`].
pub const SANDBOX_COMMAND: &str = "render-templates";
/// Several times what the engine's whole budget takes.
const PROCESSOR_SECONDS: u64 = if cfg!(debug_assertions) { 5 } else { 1 };

/// A sandbox counts against the manager's container too, so a queue runs one at a time.
struct Queue {
    turn: Semaphore,
    memory_bytes: u64,
    deadline: Duration,
}

/// Small jobs are tried here first, so that they need not wait behind a runaway.
static QUICK: Queue = Queue {
    turn: Semaphore::const_new(1),
    memory_bytes: 12 << 20,
    deadline: Duration::from_secs(PROCESSOR_SECONDS),
};
const MAX_QUICK_INPUT_BYTES: usize = 256 << 10;
static FULL: Queue =
    Queue { turn: Semaphore::const_new(1), memory_bytes: 40 << 20, deadline: Duration::from_secs(60) };

/// Values as they travel through the pipes.
type Encoded = BTreeMap<String, Base64>;

#[derive(Serialize, Deserialize)]
struct Job {
    templates: Strings,
    variables: Encoded,
    purpose: Purpose,
    memory_bytes: u64,
}

fn encode(data: &Data) -> Encoded {
    data.iter().map(|(key, value)| (key.clone(), Base64(value.clone()))).collect()
}

fn decode(encoded: Encoded) -> Data {
    encoded.into_iter().map(|(key, Base64(value))| (key, value)).collect()
}

pub(super) async fn render(
    templates: &Strings,
    variables: &Data,
    purpose: Purpose,
) -> Result<Data, TemplateError> {
    let run_in = async |queue: &Queue| {
        let _alone = queue.turn.acquire().await;
        let memory_bytes = queue.memory_bytes;
        let job = Job { templates: templates.clone(), variables: encode(variables), purpose, memory_bytes };
        let ended = tokio::time::timeout(queue.deadline, run(job)).await;
        let ended = ended.unwrap_or_else(|late| Err(late.into()));
        ended.map_err(|error| TemplateError::NoSandbox(error.to_string()))?
    };
    let input_bytes = templates.iter().map(|(key, source)| key.len() + source.len()).sum::<usize>()
        + variables.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
    if input_bytes <= MAX_QUICK_INPUT_BYTES {
        match run_in(&QUICK).await {
            // Only the full limits may decide that a template takes too much.
            Err(TemplateError::Runaway | TemplateError::NoSandbox(_)) => {}
            answer => return answer,
        }
    }
    run_in(&FULL).await
}

async fn run(job: Job) -> io::Result<Result<Data, TemplateError>> {
    // This name still leads to the running program after an upgrade has replaced its file.
    let mut child = Command::new("/proc/self/exe")
        .arg(SANDBOX_COMMAND)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // A panic's message can quote a value.
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // If it has ended already, its status says so.
        let _ = input.write_all(&Zeroizing::new(serde_json::to_vec(&job)?)).await;
    }
    let output = child.wait_with_output().await?;
    let reply = Zeroizing::new(output.stdout);
    match output.status.code() {
        Some(0) => {
            let rendered: Result<Encoded, TemplateError> =
                serde_json::from_slice(&reply).map_err(|_| io::ErrorKind::InvalidData)?;
            Ok(rendered.map(decode))
        }
        Some(1) => Err(io::Error::other("it could not limit itself, or read its task")),
        // Its own limits end it with other signals.
        None if [Signal::KILL, Signal::TERM].iter().any(|it| output.status.signal() == Some(it.as_raw())) => {
            Err(io::Error::other("it was killed, perhaps since the container or the node is short of memory"))
        }
        _ => Ok(Err(TemplateError::Runaway)),
    }
}

/// The other end: one job from standard input, and its result to standard output.
pub fn serve_sandbox() -> io::Result<()> {
    restrict(Resource::Core, 0)?;
    restrict(Resource::Data, FULL.memory_bytes)?;
    restrict(Resource::Cpu, PROCESSOR_SECONDS)?;
    // If memory runs out, the kernel is to end this process and not the manager. Not every sandbox has the file.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let Job { templates, variables, purpose, memory_bytes } =
        serde_json::from_slice(&std::mem::take(&mut input))?;
    restrict(Resource::Data, memory_bytes)?;
    let rendered = engine::render(&templates, &decode(variables), purpose);
    Ok(serde_json::to_writer(io::stdout().lock(), &rendered.map(|data| encode(&data)))?)
}

fn restrict(resource: Resource, limit: u64) -> io::Result<()> {
    let inherited = rustix::process::getrlimit(resource).maximum;
    // At its hard limit of processor time it would get SIGKILL, like a process that the kernel ends for memory.
    let [current, maximum] = [limit, limit + 1].map(|own| Some(inherited.map_or(own, |it| it.min(own))));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}
