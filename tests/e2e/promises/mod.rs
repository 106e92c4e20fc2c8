//! The promises that cut across every kind and route.

mod leaks;
mod limits;
mod tenancy;
mod throttling;
mod unreadable;
