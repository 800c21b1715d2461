use super::{Exit, Remote, printable};
use crate::admin::BreakerView;
use anyhow::Context;
use comfy_table::{Table, presets::NOTHING};
use http::Method;
use serde_json::json;
use std::time::Duration;

/// A closed breaker can hide failures that are too few for its rules.
const RECENT_SECONDS: f64 = 300.0;

pub async fn run(remote: &Remote) -> Result<(), Exit> {
    let breakers = remote.ask(Method::GET, "/api/breakers").await?;
    if remote.json {
        say!("{:#}", json!({"breakers": breakers}));
        return Ok(());
    }
    let mut breakers: Vec<BreakerView> =
        serde_json::from_value(breakers).context("that is not a board's answer")?;
    breakers.sort_by_key(|breaker| breaker.state == "closed");
    let mut table = Table::new();
    table.load_style(NOTHING).set_header([
        "UPSTREAM",
        "STATE",
        "FOR",
        "NEXT PROBE",
        "RUNNING",
        "WAITING",
        "WHY",
    ]);
    table.add_rows(breakers.iter().map(|breaker| row(breaker).map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say!("{}", table.trim_fmt());
    Ok(())
}

fn row(breaker: &BreakerView) -> [String; 7] {
    let time = |seconds: Option<f64>| {
        seconds.map(|seconds| {
            humantime::format_duration(Duration::from_secs(seconds.ceil() as u64)).to_string()
        })
    };
    let why = match (&breaker.why, &breaker.last_error, time(breaker.throttled_for_seconds)) {
        (Some(why), Some(error), _) if breaker.state != "forced_open" => {
            format!("{why}; last error: {error}")
        }
        (Some(why), ..) => why.clone(),
        (None, _, Some(left)) => format!("rate limited: calls keep off for {left}"),
        (None, error, None) => {
            let age = time(breaker.last_error_seconds_ago.filter(|&age| age < RECENT_SECONDS));
            age.zip(error.as_ref())
                .map(|(age, error)| format!("last error {age} ago: {error}"))
                .unwrap_or_default()
        }
    };
    [
        breaker.upstream.clone(),
        breaker.state.clone(),
        time(breaker.not_closed_for_seconds).unwrap_or_default(),
        time(breaker.next_probe_in_seconds).map(|wait| format!("in {wait}")).unwrap_or_default(),
        breaker.in_flight.to_string(),
        breaker.waiting.to_string(),
        why,
    ]
}
