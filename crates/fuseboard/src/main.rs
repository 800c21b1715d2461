//! The `fuseboard` command.

mod actions;
mod admin;
mod app;
mod cli;
mod config;
mod console;
mod gateway;
mod intake;
mod kafka;
mod keys;
mod listener;
mod live;
mod outbound;
mod respond;
mod server;
mod sites;
mod storage;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
