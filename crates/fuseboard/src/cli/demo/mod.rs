//! Two outages, with stand-in agents and a real board. Every figure is measured in the run.

mod batch;
mod retries;
mod stand_in;
mod workload;

use super::Exit;
use crate::{
    config::{Config, Source, StorePlan},
    server::Server,
};
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub async fn run() -> Result<(), Exit> {
    say!("ACT ONE: a failure stays small\n");
    retries::run().await?;
    say!("\nACT TWO: accepted work is never lost\n");
    batch::run().await?;
    say!("\nNext: `fuseboard init` writes a config for your own agents.");
    Ok(())
}

/// Shows the config and starts a board on it. Returns the URLs of its two ports.
async fn start_board(yaml: &str, variables: &[(&str, &str)]) -> anyhow::Result<(String, String)> {
    let yaml = variables
        .iter()
        .fold(yaml.to_owned(), |yaml, (name, value)| yaml.replace(&format!("${{{name}}}"), value));
    yaml.lines().for_each(|line| say!("     {line}"));
    let text = format!("listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\n{yaml}");
    let config =
        Source { name: "the demo's config".into(), text, folder: ".".into() }.config(&|_| None)?;
    let server = Server::open(Config { store: StorePlan::Memory, ..config }, None).await?;
    let urls =
        (format!("http://{}", server.calls_address), format!("http://{}", server.admin_address));
    tokio::spawn(server.run(std::future::pending()));
    Ok(urls)
}
