//! The chart on two nodes with real kubelets. `make test-cluster` starts the cluster and runs this.
//!
//! Scenarios share the cluster and run one at a time. Each starts from, and returns to, the state in which
//! `docs/first-token.md` ends, so any of them can run alone.

// Helpers outside `#[test]` functions fail their test in the same way.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod after_go;
mod both_helms;
mod consumers;
mod failures;
mod installation;
mod network;
mod node;
mod plugin;
mod release;
mod tokens;
mod tpm;
mod usb;
mod workloads;
