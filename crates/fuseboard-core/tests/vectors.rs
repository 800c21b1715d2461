//! Runs breaker behaviours written as steps of `[operation, admission, state afterwards]`.
#![cfg(test)]

use fuseboard_core::breaker::{Config, Machine, Outcome, State};
use serde_json::Value;
use std::{
    collections::HashMap,
    io::Write,
    time::{Duration, Instant},
};

fn config(settings: &Value) -> Config {
    settings.as_object().unwrap().iter().fold(Config::new(), |config, (key, value)| {
        let count = || value.as_u64().unwrap() as u32;
        let share = || value.as_str().unwrap().parse().unwrap();
        let time = || humantime::parse_duration(value.as_str().unwrap()).unwrap();
        match key.as_str() {
            "consecutive_failures" => config.consecutive_failures(count()),
            "failure_rate" => config.failure_rate(share()),
            "slow_call" => config.slow_call(time()),
            "slow_rate" => config.slow_rate(share()),
            "min_calls" => config.min_calls(count()),
            "last_calls" => config.last_calls(count()),
            "window" => config.window(time()),
            "open_for" => config.open_for(time()),
            "probes" => config.probes(count()),
            "probe_timeout" => config.probe_timeout(time()),
            other => panic!("unknown setting {other}"),
        }
    })
}

fn run(vector: &Value) {
    let mut breaker = Machine::new(config(&vector["breaker"])).unwrap();
    let mut now = Instant::now();
    let mut running = HashMap::new();
    let millis = |text: &str| Duration::from_millis(text.parse().unwrap());
    let outcome = |word| if word == "ok" { Outcome::Success } else { Outcome::Failure };
    for (index, step) in vector["steps"].as_array().unwrap().iter().enumerate() {
        let [operation, admission, state] = [0, 1, 2].map(|field| step[field].as_str().unwrap());
        let mut admitted = None;
        match operation.split(':').collect::<Vec<_>>()[..] {
            [word @ ("ok" | "fail"), ref took @ ..] => {
                let took = took.first().map_or(Duration::ZERO, |took| millis(took));
                let ticket = breaker.admit(now);
                admitted = Some(
                    ticket.map(|ticket| breaker.finish(ticket, outcome(word), took, now)).is_ok(),
                );
            }
            ["begin", name] => {
                admitted =
                    Some(breaker.admit(now).map(|ticket| running.insert(name, ticket)).is_ok())
            }
            ["content", name] => {
                breaker.first_content(running.get_mut(name).unwrap(), Duration::ZERO, now)
            }
            ["end", name, word] => {
                breaker.finish(running.remove(name).unwrap(), outcome(word), Duration::ZERO, now)
            }
            ["cancel", name] => {
                breaker.finish(running.remove(name).unwrap(), Outcome::Neutral, Duration::ZERO, now)
            }
            ["advance", length] => now += millis(length),
            ["trip"] => breaker.trip(now),
            ["force_open"] => breaker.force_open(now),
            ["reset"] => breaker.reset(now),
            _ => panic!("unknown operation {operation}"),
        }
        let place = format!("{}, step {index} ({operation})", vector["name"]);
        if admission != "-" {
            assert_eq!(admitted, Some(admission == "A"), "{place}");
        }
        let expected = match state {
            "C" => State::Closed,
            "O" => State::Open,
            "H" => State::HalfOpen,
            "F" => State::ForcedOpen,
            _ => continue,
        };
        assert_eq!(breaker.state(now), expected, "{place}");
    }
}

fn run_all(lines: &str) -> usize {
    lines.lines().map(|line| run(&serde_json::from_str(line).unwrap())).count()
}

#[test]
fn the_projects_own_behaviours_hold() {
    assert_eq!(run_all(include_str!("behaviours.jsonl")), 9);
}

#[test]
fn behaviours_from_other_breakers_test_suites_hold() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/breaker-vectors.jsonl");
    match std::fs::read_to_string(path) {
        Ok(lines) => assert!(run_all(&lines) >= 16),
        // Written past the test harness, which would hide it.
        Err(_) => writeln!(std::io::stderr(), "skipped: the optional outside vectors are not here")
            .unwrap(),
    }
}
