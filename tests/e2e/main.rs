//! End-to-end tests: real processes against a real control plane and real PKCS#11 modules.
//!
//! They form one binary so that they share one control plane. Each makes namespaces of its own.

// Helpers outside `#[test]` functions fail their test in the same way.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod certificates;
mod chart;
mod disasters;
mod election;
mod harness;
mod manager;
mod manual;
mod promises;
mod readiness;
mod support;
mod sync;
mod users;

/// The `hsm-operator` under test.
const OPERATOR: &str = env!("CARGO_BIN_EXE_hsm-operator");
