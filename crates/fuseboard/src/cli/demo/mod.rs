//! One outage, run twice: with retries alone, and through a real board. Every figure is measured.

mod stand_in;
mod workload;

use super::Exit;
use crate::{config::Source, server::Server};
use anyhow::anyhow;
use comfy_table::{CellAlignment, Table, presets::NOTHING};
use stand_in::StandIn;
use std::time::{Duration, Instant};
use workload::{DOCUMENTS, Got, Job, WORKERS, Workload};

const TRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub async fn run() -> Result<(), Exit> {
    let (parser, translator) = (StandIn::start()?, StandIn::start()?);
    say!(
        "{WORKERS} workers each have {DOCUMENTS} documents for a PDF parser, and between them jobs for a translator."
    );
    say!("The parser has just begun to hang. The translator is well.\n");
    parser.set_hanging(true);

    let expected = TIMEOUT * (TRIES * DOCUMENTS) as u32;
    say!(
        "1. Retries alone: {TRIES} tries of {TIMEOUT:?} for each document. This takes about {expected:?}.\n"
    );
    let direct = Workload::new(parser.url.clone(), translator.url.clone(), TRIES, TIMEOUT);
    let without = measure(&direct, &parser).await;

    let yaml = include_str!("board.yaml")
        .replace("${PARSER}", &parser.url)
        .replace("${TRANSLATOR}", &translator.url)
        .replace("${TIMEOUT}", &format!("{TIMEOUT:?}"));
    say!("2. The same work through Fuseboard, with this config:\n");
    yaml.lines().for_each(|line| say!("     {line}"));
    let source = Source {
        name: "the demo's config".into(),
        text: format!("listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\n{yaml}"),
    };
    let server = Server::bind(source.config(&|_| None)?)?;
    let agent = |name| format!("http://{}/agents/{name}", server.calls_address);
    let guarded = Workload::new(agent("parser"), agent("translator"), 1, LONGEST_WAIT);
    tokio::spawn(server.run(std::future::pending()));
    let with = measure(&guarded, &parser).await;

    let mut table = Table::new();
    table.load_style(NOTHING).set_header(["", "retries alone", "Fuseboard"]);
    table.add_rows(
        without
            .into_iter()
            .zip(with)
            .map(|((what, without), (_, with))| [format!("  {what}"), without, with]),
    );
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    say!("\n{}\n", table.trim_fmt());

    say!("3. The parser recovers. Nobody touches the board.");
    parser.set_hanging(false);
    let recovered = Instant::now();
    while guarded.parse().await != Got::Answer {
        if recovered.elapsed() > LONGEST_WAIT {
            return Err(anyhow!("the breaker did not close within {LONGEST_WAIT:?}").into());
        }
        tokio::time::sleep(TIMEOUT).await;
    }
    say!(
        "   After {:.1?} a probe got through, and documents are parsed again.\n",
        recovered.elapsed()
    );
    say!("Next: `fuseboard init` writes a config for your own agents.");
    Ok(())
}

async fn measure(workload: &Workload, parser: &StandIn) -> [(&'static str, String); 6] {
    let (mut jobs, took) = workload.run().await;
    jobs.sort_by_key(|job| job.parsing_took);
    let count =
        |counts: fn(&Job) -> bool| jobs.iter().filter(|job| counts(job)).count().to_string();
    [
        ("Requests that hit the broken parser", parser.take_requests().to_string()),
        ("Documents that ended in an error", count(|job| job.parsed == Got::Error)),
        ("Documents that got the fallback", count(|job| job.parsed == Got::Fallback)),
        (
            "Median wait for a document",
            format!("{:.2} ms", jobs[jobs.len() / 2].parsing_took.as_secs_f64() * 1e3),
        ),
        ("Translations done", count(|job| job.translated)),
        ("Time until the last translation", format!("{:.2} s", took.as_secs_f64())),
    ]
}
