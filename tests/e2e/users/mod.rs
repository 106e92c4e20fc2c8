//! What people use: the REST API, `kubectl hsm`, the web console and the metrics.

mod admin;
mod api;
mod api_access;
mod console;
mod edits;
mod guessing;
mod kubeconfigs;
mod look_alikes;
mod metrics;
mod moving_in;
mod plugin;
mod pool;
mod sealed;
mod servers;
mod standby;
mod teams;
