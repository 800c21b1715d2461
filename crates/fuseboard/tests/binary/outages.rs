//! Whole outages, from the first failure to recovery.

use crate::support::*;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

/// Answers, or while the switch is on, hangs until the board gives up.
fn blockable() -> (Service, Arc<AtomicBool>) {
    let blocked = Arc::new(AtomicBool::new(true));
    let switch = blocked.clone();
    let service = Service::start(move |_, wire| {
        if blocked.load(Relaxed) {
            wire.read(&mut [0]).is_ok_and(|read| read > 0)
        } else {
            reply(wire, 200, "", b"live")
        }
    });
    (service, switch)
}

#[test]
fn a_thousand_calls_put_at_most_twelve_requests_on_a_hanging_service() {
    for fallback in ["{}", "{static: {body: later}}"] {
        let ((parser, _), neighbour) = (blockable(), Service::answering(200, "fine"));
        let board = Board::start(&format!(
            "upstreams:
  parser: {{url: '{}', timeout: 500ms, breaker: {{consecutive_failures: 3, open_for: 1h}}}}
  neighbour: {{url: '{}'}}
agents: {{parser: {{upstreams: [parser], fallback: {fallback}}}, neighbour: {{upstreams: [neighbour]}}}}",
            parser.url, neighbour.url
        ));
        thread::scope(|scope| {
            for _ in 0..10 {
                scope.spawn(|| {
                    (0..100).for_each(|_| _ = board.send("POST /agents/parser", &[], b"pdf"))
                });
            }
            (0..100).for_each(|_| assert_eq!(board.get("/agents/neighbour").text(), "fine"));
        });
        assert!((3..=12).contains(&parser.requests().len()), "{}", parser.requests().len());
        let log = board.log();
        assert_eq!(log.lines().count(), 2, "{log}");
        assert!(
            log.contains("breaker open: 3 failures in a row upstream=\"parser\"")
                && log.contains("within 500ms"),
            "{log}"
        );
    }
}

#[test]
fn a_failure_rate_opens_the_breaker_and_probes_close_it() {
    let (service, blocked) = blockable();
    let board = Board::start(&format!(
        "upstreams: {{u: {{url: '{}', timeout: 1s, breaker: {{failure_rate: 50%, min_calls: 20, open_for: 3s}}}}}}
agents: {{a: {{upstreams: [u], fallback: {{static: {{body: {{rates: []}}}}}}}}, bare: {{upstreams: [u]}}}}",
        service.url
    ));
    let state = |state| {
        board.metric(&format!("fuseboard_breaker_state{{state=\"{state}\",upstream=\"u\"}}"))
    };
    thread::scope(|scope| (0..19).for_each(|_| _ = scope.spawn(|| board.get("/agents/a"))));
    assert_eq!(state("closed"), 1.0);
    board.get("/agents/a");
    assert_eq!(
        (state("closed"), state("open"), &board.breaker(0)["why"]),
        (0.0, 1.0, &"20 of 20 calls failed".into())
    );

    let answer = board.get("/agents/a");
    assert_eq!(
        (answer.header("fuseboard-fallback"), answer.header("fuseboard-attempts")),
        (Some("static"), Some("0"))
    );
    assert_eq!(
        (answer.header("content-type"), answer.text()),
        (Some("application/json"), r#"{"rates":[]}"#.into())
    );
    let refused = board.get("/agents/bare");
    refused.error(503, "circuit_open");
    assert!((1..=3).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(service.requests().len(), 20);

    blocked.store(false, Relaxed);
    eventually(|| state("half_open") == 1.0);
    (0..3).for_each(|_| assert_eq!(board.get("/agents/a").text(), "live"));
    assert_eq!(state("closed"), 1.0);
    let log = board.log();
    assert!(
        log.contains("breaker half_open: the pause is over")
            && log.contains("breaker closed: every probe succeeded")
    );
}

#[test]
fn two_failures_in_four_send_calls_to_the_second_model_until_one_good_probe() {
    let first = Service::start(|request, wire| {
        reply(
            wire,
            if request.header("x-fail").is_some() { 500 } else { 200 },
            "",
            COMPLETION.as_bytes(),
        )
    });
    let second = Service::answering(200, COMPLETION);
    let board = Board::start(&format!(
        "defaults: {{retry: {{delay: 1ms}}, breaker: {{last_calls: 4, open_for: 2s, probes: 1}}}}
upstreams: {{first: {{api: openai, url: '{}'}}, second: {{api: openai, url: '{}', model: small}}}}
agents: {{chat: {{upstreams: [first, second]}}}}",
        first.url, second.url
    ));
    let served_by = |headers: &[_]| {
        board.chat("chat", headers).header("fuseboard-upstream").unwrap().to_owned()
    };
    let (good, bad) = (&[][..], &[("x-fail", "1")][..]);
    assert_eq!(
        [good, bad, good, bad, good].map(served_by),
        ["first", "second", "first", "second", "second"]
    );
    assert_eq!(first.last().body, br#"{"model":"chat","messages":[]}"#);
    assert_eq!(second.last().body, br#"{"model":"small","messages":[]}"#);
    eventually(|| board.breaker(0)["state"] == "half_open");
    assert_eq!((served_by(good), &board.breaker(0)["state"]), ("first".into(), &"closed".into()));
}
