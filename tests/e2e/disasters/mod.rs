//! The runbook and worse, with generators, pushes, an adopted Secret, fan-out and restarts all in use.
//!
//! Each test has a cluster of its own, and fails if a live value changes or the workload rolls unasked.

mod clusters;
mod etcd;
mod generators;
mod overtaken;
mod runbook;
mod shop;
mod stores;
mod tpm;
mod witness;
