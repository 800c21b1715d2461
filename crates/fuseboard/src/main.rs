//! The `fuseboard` command.

mod admin;
mod app;
mod cli;
mod config;
mod gateway;
mod intake;
mod keys;
mod listener;
mod respond;
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
