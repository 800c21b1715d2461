use super::{ConfigPath, Exit, runtime};
use crate::{config::process_env, server::Server};
use anyhow::{Context, anyhow};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub fn run(path: &ConfigPath) -> Result<(), Exit> {
    let config = path.load()?;
    start_logging().map_err(Exit::BadInput)?;
    // A call takes two descriptors, and the usual soft limit of 1,024 is less than one bulkhead.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        until_stopped(Server::open(config).await.map_err(Exit::BadInput)?).await
    });
    // Not waited for: a DNS lookup that hangs.
    runtime.shutdown_background();
    result
}

async fn until_stopped(server: Server) -> Result<(), Exit> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    // With a handler, a write past a limit on file size is an error like a full disk, and not the end.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            tracing::warn!("SIGHUP is ignored: a changed config takes a restart");
        }
    });
    let (stop, stopped) = oneshot::channel();
    tracing::info!(
        "listening: calls on http://{}, admin on http://{}",
        server.calls_address,
        server.admin_address
    );
    let told_twice = async {
        signalled().await;
        tracing::info!(
            "stopping once the calls and events in flight are done; a second signal stops at once"
        );
        let _ = stop.send(());
        signalled().await;
    };
    tokio::select! {
        () = server.run(async { stopped.await.unwrap_or_default() }) => Ok(()),
        () = told_twice => Err(anyhow!("stopped with calls in flight").into()),
    }
}

/// Only the board's own lines are shown: a library's could hold a URL or a header.
fn start_logging() -> anyhow::Result<()> {
    let level = process_env("FUSEBOARD_LOG").filter(|level| !level.is_empty());
    let level = level.map_or(Ok(Level::INFO), |level| level.parse()).context("FUSEBOARD_LOG")?;
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = lines
        .log_internal_errors(false)
        .with_filter(Targets::new().with_target("fuseboard", level));
    Ok(tracing_subscriber::registry().with(lines).try_init()?)
}
