//! A finished command, and what can be asked of it.

use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

#[derive(Debug)]
#[must_use]
pub struct Run(pub Output);

impl Run {
    pub async fn of(command: Command, input: &[u8]) -> Self {
        let mut command = tokio::process::Command::from(command);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its arguments never reads.
        child.stdin.take().unwrap().write_all(input).await.ok();
        Self(child.wait_with_output().await.unwrap())
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        assert!(self.0.status.success(), "{self:?}");
        &self.0.stdout
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8(self.bytes().into()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }

    pub fn remarks(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// It succeeded, and printed this.
    #[track_caller]
    pub fn says(&self, expected: &str) -> &Self {
        assert!(self.text().contains(expected), "no {expected:?} in {self:?}");
        self
    }

    /// It exited with 1, and gave this cause.
    #[track_caller]
    pub fn fails(&self, cause: &str) -> &Self {
        assert!(
            self.0.status.code() == Some(1) && self.remarks().contains(cause),
            "no failure with {cause:?}: {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn hides(&self, value: &str) -> &Self {
        assert!(!format!("{self:?}").contains(value), "{self:?}");
        self
    }
}
