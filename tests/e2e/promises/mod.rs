//! The promises that cut across every kind and route.

mod capacity;
mod crowds;
mod leaks;
mod limits;
mod namespaces;
mod tenancy;
mod throttling;
mod unreadable;
