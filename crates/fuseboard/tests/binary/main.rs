//! The real binary, over real sockets on loopback.
#![cfg(test)]

mod access;
mod commands;
mod connections;
mod docs;
mod durability;
mod events;
mod formats;
mod outages;
mod proxy;
mod send;
mod support;
