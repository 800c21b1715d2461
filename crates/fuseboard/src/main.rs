//! The `fuseboard` command.

mod admin;
mod app;
mod cli;
mod config;
mod gateway;
mod intake;
mod kafka;
mod keys;
mod listener;
mod outbound;
mod respond;
mod server;
mod storage;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
