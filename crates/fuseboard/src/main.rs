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
mod pace;
mod respond;
mod server;
mod shown;
mod sites;
mod storage;
mod telemetry;

/// Events are made on one thread and freed on another, which costs glibc's allocator a fifth of the board's CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
