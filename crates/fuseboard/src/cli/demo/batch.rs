//! An outage in the middle of a batch, and one corrupt document.

use super::{LONGEST_WAIT, start_board};
use crate::{
    admin::{Counts, PipelineView},
    cli::{
        client::Port,
        stand_in::{CORRUPT, StandIn},
    },
};
use anyhow::{Context, ensure};
use fuseboard_engine::pipeline::Page;
use http::{HeaderMap, Method};
use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

const DOCUMENTS: u64 = 300;
const BEFORE_THE_OUTAGE: usize = 100;
const OUTAGE: Duration = Duration::from_secs(5);

pub async fn run() -> anyhow::Result<()> {
    let (parser, summariser) = (StandIn::start()?, StandIn::start()?);
    say!(
        "{DOCUMENTS} documents go to a pipeline. One is corrupt, and the summariser fails after {BEFORE_THE_OUTAGE} of them.\n"
    );
    summariser.fails_after.store(BEFORE_THE_OUTAGE, Relaxed);
    let variables = [("PARSER", parser.url.as_str()), ("SUMMARISER", &summariser.url)];
    let app = start_board(include_str!("batch.yaml"), &variables).await?;
    let port = |address| Port::new(format!("http://{address}"), None, "");
    let (calls, admin) = (port(app.calls_address)?, port(app.admin_address)?);
    let post = async |port: &Port, path: &str, body: &'static str| {
        port.accepted(port.send(Method::POST, path, HeaderMap::new(), body.into()).await?)
    };
    for number in 0..DOCUMENTS {
        post(
            &calls,
            "/pipelines/documents/events",
            if number == 42 { CORRUPT } else { "a document" },
        )
        .await?;
    }

    say!();
    show(
        "1. The breaker opens.",
        until(&admin, |counts| counts.queued + counts.running == 0).await?,
    );
    summariser.take_requests();
    tokio::time::sleep(OUTAGE).await;
    say!(
        "   In the next {OUTAGE:?} the broken summariser got {} requests, all probes.",
        summariser.take_requests()
    );

    summariser.fails_after.store(usize::MAX, Relaxed);
    show(
        "2. It recovers. Nobody does anything.",
        until(&admin, |counts| counts.done + counts.dead == DOCUMENTS).await?,
    );
    let dead: Page = admin.json(Method::GET, "/api/dead-letters").await?;
    let dead = dead.items.first().context("the corrupt document is missing")?;
    say!("   The dead letter says: {}", dead.error.as_deref().unwrap_or_default());

    post(&admin, &format!("/api/dead-letters/{}/replay", dead.id), "a mended document").await?;
    show(
        "3. A person replays it, mended.",
        until(&admin, |counts| counts.done == DOCUMENTS).await?,
    );
    say!(
        "   The parser got {} requests: one for each document, and the replay.",
        parser.take_requests()
    );
    Ok(())
}

fn show(what: &str, Counts { done, parked, dead, queued, running, .. }: Counts) {
    let lost = DOCUMENTS - (done + parked + dead + queued + running);
    say!("{what:38} {done:3} done, {parked:3} parked, {dead} dead, {lost} lost");
}

async fn until(admin: &Port, holds: impl Fn(&Counts) -> bool) -> anyhow::Result<Counts> {
    let start = Instant::now();
    loop {
        let [pipeline]: [PipelineView; 1] = admin.json(Method::GET, "/api/pipelines").await?;
        if holds(&pipeline.all) {
            return Ok(pipeline.all);
        }
        ensure!(
            start.elapsed() < LONGEST_WAIT,
            "the pipeline did not get there within {LONGEST_WAIT:?}"
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
