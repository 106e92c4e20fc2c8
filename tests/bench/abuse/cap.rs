//! A real memory cap: a control group, in which the kernel kills what goes over. Making one needs root.

use std::{fs, path::PathBuf, process::Command};

pub struct Cap {
    group: PathBuf,
    pub mib: u64,
}

impl Cap {
    pub fn new(mib: u64) -> Self {
        let (name, own) =
            (hsm_harness::unique_name("hsm-abuse"), fs::read_to_string("/proc/self/cgroup").unwrap());
        let (group, memory, swap) = match own.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, own)) => (format!("memory/{own}/{name}"), "memory.limit_in_bytes", "memory.swappiness"),
            // In version 2, a group that has processes cannot give a child limits.
            None => (name, "memory.max", "memory.swap.max"),
        };
        let group = PathBuf::from("/sys/fs/cgroup").join(group);
        fs::create_dir(&group).expect("cannot make a control group: run this part as root");
        fs::write(group.join(memory), (mib << 20).to_string()).unwrap();
        if group.join(swap).exists() {
            fs::write(group.join(swap), "0").unwrap();
        }
        Self { group, mib }
    }

    pub fn of_chart(part: &str) -> Self {
        Self::new(crate::setup::chart_memory_limit(part))
    }

    /// The same command, which starts inside the group.
    pub fn around(&self, command: &Command) -> Command {
        let mut inside = Command::new("sh");
        inside.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(self.group.join("cgroup.procs"));
        inside.arg(command.get_program()).args(command.get_args());
        inside.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inside
    }

    /// Moves a process in, with the memory that it has. Version 2 leaves that where it was.
    pub fn adopt(&self, process: u32) {
        fs::write(self.group.join("memory.move_charge_at_immigrate"), "1").ok();
        fs::write(self.group.join("cgroup.procs"), process.to_string()).unwrap();
    }

    fn counter(&self, files: &[&str], name: &str) -> Option<u64> {
        let text = files.iter().find_map(|file| fs::read_to_string(self.group.join(file)).ok())?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn kills(&self) -> u64 {
        self.counter(&["memory.oom_control", "memory.events"], "oom_kill").unwrap()
    }

    /// What its processes hold now and the kernel cannot take back, in MiB.
    pub fn anonymous(&self) -> f64 {
        let bytes = self.counter(&["memory.stat"], "rss").or_else(|| self.counter(&["memory.stat"], "anon"));
        bytes.unwrap() as f64 / f64::from(1 << 20)
    }
}

impl Drop for Cap {
    /// An agent outlives its manager by a moment.
    fn drop(&mut self) {
        for _ in 0..100 {
            if fs::remove_dir(&self.group).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}
