//! Work that the board does not proxy.

use crate::support::*;

fn config(keys: &str) -> String {
    format!("upstreams: {{db: {{api: none, {keys}}}}}")
}

fn ask(board: &Board) -> Answer {
    board.send("POST /permits/db", &[], b"")
}

fn lend(board: &Board) -> String {
    ask(board).json()["id"].as_str().unwrap().into()
}

fn report(board: &Board, id: &str, body: &str) -> Answer {
    board.send(&format!("POST /permits/db/{id}"), &[], body.as_bytes())
}

#[test]
fn a_permit_holds_a_slot_until_it_is_reported_once() {
    let board = Board::start(&config("bulkhead: {max_concurrent: 1, max_waiting: 0}"));
    let id = lend(&board);
    ask(&board).error(503, "overloaded");
    for (body, told) in [
        ("", "expected a body"),
        (r#"{"verdict": "sucess"}"#, "did you mean \"success\""),
        (r#"{"verdict": "throttled", "retry_after": -1}"#, "from zero up"),
    ] {
        assert!(report(&board, &id, body).error(400, "bad_request").contains(told));
    }
    let throttled = r#"{"verdict": "throttled", "retry_after": 1e9}"#;
    assert_eq!(report(&board, &id, throttled).status(), 200);
    report(&board, &id, throttled).error(404, "not_found");
    assert_eq!(
        (ask(&board).header("retry-after"), &board.breaker(0)["in_flight"]),
        (Some("600"), &0.into())
    );
    board.send("POST /permits/bd", &[], b"").error(404, "not_found");
}

#[test]
fn a_permit_that_is_never_reported_has_timed_out() {
    let board = Board::start(&config("timeout: 50ms, breaker: {consecutive_failures: 1}"));
    let id = lend(&board);
    eventually(|| board.breaker(0)["state"] == "open");
    ask(&board).error(503, "circuit_open");
    report(&board, &id, r#"{"verdict": "success"}"#).error(404, "not_found");
    assert_eq!(board.metric("fuseboard_attempts_total{upstream=\"db\",verdict=\"timeout\"}"), 1.0);
}

#[test]
fn in_a_fleet_a_report_may_go_to_any_board() {
    let redis = RedisServer::default();
    let config = format!(
        "store: {}\n{}",
        redis.url(),
        config("timeout: 1h, breaker: {consecutive_failures: 1}")
    );
    let [lender, other] = [(); 2].map(|()| Board::start(&config));
    let (id, failed) = (lend(&lender), r#"{"verdict": "failed"}"#);
    for unknown in ["0", "%C3%A9%0a", &format!("{id}0")] {
        report(&other, unknown, failed).error(404, "not_found");
    }
    assert_eq!(report(&other, &id, failed).status(), 200);
    eventually(|| other.breaker(0)["state"] == "open" && lender.breaker(0)["in_flight"] == 0);
}

#[test]
fn a_permit_that_runs_out_while_redis_is_down_is_not_held_against_its_upstream() {
    let mut redis = RedisServer::default();
    let keys = "timeout: 200ms, breaker: {consecutive_failures: 1}";
    let board = Board::start(&format!("store: {}\n{}", redis.url(), config(keys)));
    redis.kill();
    eventually(|| board.log().contains("cut off"));
    lend(&board);
    eventually(|| board.breaker(0)["in_flight"] == 0);
    assert_eq!(board.breaker(0)["state"], "closed");
}
