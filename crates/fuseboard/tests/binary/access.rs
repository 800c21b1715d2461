//! Who is let in, and where keys go.

use crate::support::*;

fn guarded(service: &Service) -> Board {
    let yaml = format!(
        "keys: {{billing: '${{CALLER}}', search: other-secret}}
admin_key: admin-secret
upstreams:
  plain: {{url: '{0}'}}
  model: {{api: openai, url: '{0}/v1?key=url-secret', model: real, api_key: '${{PROVIDER}}', breaker: {{consecutive_failures: 1}}}}
agents: {{plain: {{upstreams: [plain]}}, chat: {{upstreams: [model]}}}}",
        service.url
    );
    Board::start_with(
        &yaml,
        &[("CALLER", "caller-secret"), ("PROVIDER", "provider-secret"), ("FUSEBOARD_LOG", "trace")],
    )
}

const CALLER: (&str, &str) = ("authorization", "Bearer caller-secret");

#[test]
fn each_port_wants_its_own_key() {
    let service = Service::answering(200, COMPLETION);
    let board = guarded(&service);
    let admin = ("x-api-key", "admin-secret");
    for wrong in
        [&[][..], &[("authorization", "Bearer caller-secre")], &[("x-api-key", "")], &[admin]]
    {
        for route in [
            "GET /agents/plain",
            "GET /agents/nobody",
            "GET /v1/models",
            "POST /v1/chat/completions",
        ] {
            board.send(route, wrong, b"").error(401, "unauthorized");
        }
    }
    assert!(service.requests().is_empty());
    for route in ["GET /metrics", "GET /api/breakers", "POST /api/breakers/plain/open"] {
        board.ask_admin(route, &[CALLER]).error(401, "unauthorized");
        assert_eq!(board.ask_admin(route, &[admin]).status(), 200);
    }
    assert_eq!(
        ["GET /healthz", "GET /readyz"].map(|probe| board.ask_admin(probe, &[]).status()),
        [200, 200]
    );
}

#[test]
fn the_boards_keys_never_go_on_and_other_credentials_reach_only_an_upstream_with_none() {
    let service = Service::answering(200, COMPLETION);
    let board = guarded(&service);
    let credentials = || {
        ["authorization", "x-api-key"]
            .map(|name| service.last().header(name).unwrap_or("").to_owned())
    };
    let both = [("x-api-key", "other-secret"), ("authorization", "Basic mine")];
    for (sent, passed) in [
        (&[CALLER][..], ["", ""]),
        (&[("authorization", "bearer admin-secret"), both[0]], ["", ""]),
        (&both, ["Basic mine", ""]),
    ] {
        assert_eq!(
            (board.send("GET /agents/plain", sent, b"").status(), credentials()),
            (200, passed.map(String::from))
        );
    }
    assert_eq!(board.chat("chat", &[CALLER, ("x-api-key", "mine")]).status(), 200);
    assert_eq!(credentials(), ["Bearer provider-secret", ""]);
    assert_eq!(service.last().line, "POST /v1/chat/completions?key=url-secret");
}

#[test]
fn no_secret_reaches_a_log_an_error_or_the_admin_port() {
    let service =
        Service::answering(401, r#"{"error":{"message":"Incorrect key: provider-secret"}}"#);
    let board = guarded(&service);
    let admin = |route| board.ask_admin(route, &[("x-api-key", "admin-secret")]).text();
    let errors =
        [board.chat("chat", &[CALLER]).text(), board.chat("chat", &[CALLER]).text()].concat();
    let seen = [errors, admin("GET /metrics"), admin("GET /api/breakers"), board.log()].concat();
    assert!(
        seen.contains("denied: status 401") && seen.contains("DEBUG") && !seen.contains("secret"),
        "{seen}"
    );
}

#[test]
fn a_service_that_quotes_its_secrets_gets_them_to_no_caller_log_page_or_store() {
    let service = Service::start(|request, wire| {
        let status = if request.body == b"move" { 301 } else { 422 };
        let quoted = format!("{} {:?}", request.line, request.header("x-token"));
        reply(wire, status, &format!("location: {quoted}\r\n"), quoted.as_bytes())
    });
    let config = Board::config(&[&service], "headers: {x-token: header-secret}", "");
    let config = config.replace(&service.url, &format!("{}/?apiKey=url-secret", service.url));
    let alerts = "alerts: {webhook: 'http://127.0.0.1:1/webhook-secret'}";
    let board = Board::start_with(&(config + alerts), &[("FUSEBOARD_LOG", "trace")]);
    let mut seen =
        format!("{:?}", board.send("TRACE /agents/a", &[], b"").error(502, "unreachable"));
    for body in [&b"move"[..], b"refuse"] {
        let answer = board.send("POST /agents/a", &[("accept-encoding", "gzip")], body);
        assert_eq!(service.last().header("accept-encoding"), Some("identity"));
        let id = board.event(&[("authorization", "Bearer caller-secret")], body);
        seen += &format!("{:?} {} {}", answer.0.headers(), answer.text(), board.ended(&id));
        seen += &board.ask_admin(&format!("GET /console/events/{id}"), &[]).text();
    }
    for file in std::fs::read_dir(board.folder.path().join("fuseboard-data")).unwrap().flatten() {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);
        seen += &String::from_utf8_lossy(&std::fs::read(file.path()).unwrap());
    }
    seen += &board.log();
    assert!(seen.contains("apiKey=**********") && !seen.contains("-secret"), "{seen}");
}
