//! The `fuseboard` command.

mod admin;
mod cli;
mod config;
mod gateway;
mod keys;
mod listener;
mod respond;
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
