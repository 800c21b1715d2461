//! The real binary, over real sockets on loopback.
#![cfg(test)]

mod access;
mod commands;
mod connections;
mod docs;
mod outages;
mod proxy;
mod support;
