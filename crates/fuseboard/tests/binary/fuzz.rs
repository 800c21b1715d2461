//! Sound requests, answers and configs, damaged at random. The tests' build panics on any overflow.

use crate::support::*;
use fastrand::Rng;
use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Mutex,
};

const SPLINTERS: &[&str] = &[
    "",
    "-",
    ".",
    "/",
    "%",
    "%ff",
    "%00",
    "&",
    "=",
    ";",
    ":",
    "[",
    "\"",
    "`",
    "${",
    " ",
    "\t",
    "é",
    "\u{feff}",
    "0",
    "-1",
    "1e999",
    "9223372036854775807",
    "99999999999999999999",
];

/// `PROPTEST_CASES` asks for more.
fn cases() -> usize {
    std::env::var("PROPTEST_CASES").map_or(1500, |cases| cases.parse().unwrap())
}

/// Only between each `<` and its `>`, so that what is around still leads to the parser.
fn damaged(random: &mut Rng, text: &str) -> Vec<u8> {
    let part = |(index, part): (usize, &str)| {
        let mut bytes = part.as_bytes().to_vec();
        while index % 2 == 1 && random.u8(..5) < 2 {
            let start = random.usize(..=bytes.len());
            let end = random.usize(start..=bytes.len().min(start + 9));
            bytes.splice(start..end, random.choice(SPLINTERS).unwrap().bytes());
        }
        bytes
    };
    text.split(['<', '>']).enumerate().flat_map(part).collect()
}

#[test]
fn no_request_and_no_answer_makes_the_board_panic() {
    let random = Mutex::new(Rng::with_seed(1));
    let service = Service::start(move |request, wire| {
        let random = &mut *random.lock().unwrap();
        let hints = [
            "retry-after: <0.001>",
            "retry-after-ms: <1>",
            "retry-after: <Fri, 25 Dec 2020 10:00:07 GMT>",
        ];
        let headers = format!("{}\r\nvary: <a, b>\r\n", random.choice(hints).unwrap());
        let headers = String::from_utf8_lossy(&damaged(random, &headers)).into_owned();
        let decision = damaged(
            random,
            r#"<```json>{"action":<"replay">,"input":<{"base64":"AA=="}>,"note":<"é">}"#,
        );
        let status = if request.line.ends_with("triage") {
            200
        } else {
            random.choice([200, 422, 503]).unwrap()
        };
        reply(wire, status, &headers, &decision)
    });
    let url = &service.url;
    let yaml = format!(
        "admin_key: key\ndefaults: {{breaker: off, retry: {{attempts: 2, delay: 1ms, max_delay: 2ms}}}}
upstreams: {{u: {{url: '{url}'}}, t: {{url: '{url}/triage'}}, m: {{api: openai, url: '{url}'}}}}
agents: {{a: {{upstreams: [u], fallback: {{cache: 1h}}}}, t: {{upstreams: [t]}}, m: {{upstreams: [m], prompt: '{{{{ input.a }}}}'}}}}
pipelines: {{p: {{stages: [a], triage: t}}}}"
    );
    let board = Board::start(&yaml);
    let (calls, admin, port) = (&board.calls, &board.admin, board.admin.split(':').nth(1).unwrap());
    let (key, cookie) = (
        "x-api-key: key",
        format!("cookie: <a=b; >fuseboard-{port}=<4102444800.{}>", "ab".repeat(32)),
    );
    let trace = "traceparent: <00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01>\r\ntracestate: <a=b>";
    let requests = [
        (calls, "GET /agents/<a/x/%2e./y?z=1>", trace, ""),
        (
            calls,
            "GET /agents/a",
            "host: <[::1]:7070>\r\norigin: <http://localhost:7070>\r\nconnection: <te, a>",
            "",
        ),
        (calls, "POST /agents/m", "content-type: <application/json>", r#"<{"a":[1]}>"#),
        (calls, "POST /agents/m", "content-type: <image/png>", "<%PDF-1.7 RIFF0000WEBP>"),
        (
            calls,
            "POST /pipelines/p/events",
            "fuseboard-meta-<a>: <é>\r\nidempotency-key: <1>",
            "<{}>",
        ),
        (calls, "GET /events/<0123456789abcdef>?<wait=1ms>", "authorization: <Bearer key>", ""),
        (calls, "POST /permits/u/<a-b>", trace, r#"<{"verdict":"failed"}>"#),
        (admin, "GET /api/events?pipeline=p&<state=done>&<meta.a=b>&limit=<2>&after=<1>", key, ""),
        (admin, "POST /api/dead-letters/replay?<reason=rejected>&dry_run=<true>", key, ""),
        (admin, "GET /api/spend?<by=caller>&<since=2026-01-01>", key, ""),
        (
            admin,
            "GET /console/<dead-letters/group>?<pipeline=p&stage=a&reason=rejected&error=e>",
            key,
            "",
        ),
        (admin, "GET /console/<spend>", &cookie, ""),
    ];
    let mut random = Rng::with_seed(2);
    for (address, line, headers, body) in requests.iter().cycle().take(cases()) {
        let (body, mut answer) = (damaged(&mut random, body), Vec::new());
        let head = format!(
            "{line} HTTP/1.1\r\n{headers}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let (request, mut socket) =
            ([damaged(&mut random, &head), body].concat(), TcpStream::connect(address).unwrap());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&request).unwrap();
        let _ = socket.read_to_end(&mut answer);
        assert!(
            answer.starts_with(b"HTTP/1.1 ") && !answer.starts_with(b"HTTP/1.1 500"),
            "{}",
            request.escape_ascii()
        );
    }
    eventually(|| service.requests().iter().any(|request| request.line.ends_with("triage")));
    assert!(!board.log().contains("panicked"), "{}", board.log());
}

#[test]
fn a_damaged_config_is_taken_or_refused_without_a_panic() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(3));
    let configs = [
        "listen: '<127.0.0.1:0>'\nstore: '<redis://u:p@h:1/2?prefix=a>'\nmax_body: '<1.5MiB>'\nmax_held: '<1GiB>'",
        "defaults: {timeout: '<1h 30s>', breaker: {failure_rate: '<12.5%>', window: '<9>'}, retry: {jitter: '<5%>', delay: '<1ms>'}}",
        "defaults: {verdicts: {'<409>': '<failed>'}, bulkhead: {max_concurrent: '<9>', max_wait: '<1s>'}}",
        "keys: {'<é>': '<$${A}${B:-c}>'}\nallowed_hosts: ['<a.b:1>']\nalerts: {webhook: '<http://h/a?b>'}",
        "pipelines: <{p: &p {stages: [a, {agent: a, name: b, input: [a]}], max_cost_usd: 0.5}, q: *p}>",
    ];
    for config in configs.iter().cycle().take(cases() / 5) {
        let text = damaged(
            &mut random,
            &format!(
                "{config}\nupstreams: {{u: {{url: 'http://h'}}}}\nagents: {{a: {{upstreams: [u]}}}}"
            ),
        );
        std::fs::write(folder.path().join("fuseboard.yaml"), &text).unwrap();
        let (status, said) = run(fuseboard(folder.path()).arg("check"));
        assert!(matches!(status, 0 | 2), "{said}\n{}", text.escape_ascii());
    }
}
