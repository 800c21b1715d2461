//! The real binary, over real sockets on loopback.
#![cfg(test)]

mod access;
mod commands;
mod connections;
mod docs;
mod drill;
mod durability;
mod events;
mod fleet;
mod formats;
mod fuzz;
#[cfg(feature = "kafka")]
mod kafka;
mod limits;
mod outages;
mod permits;
mod proxy;
mod reload;
mod send;
mod sites;
mod support;
