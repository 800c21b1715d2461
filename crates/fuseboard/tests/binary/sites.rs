//! What a page on another site can make its visitor's browser send.

use crate::support::*;

#[test]
fn a_foreign_host_or_origin_is_refused_on_both_ports() {
    let service = Service::echoing();
    let board = Board::start(
        &(Board::config(&[&service], "", "") + "allowed_hosts: [ours.example, 'localhost:3000']"),
    );
    let cross_site = ("sec-fetch-site", "cross-site");
    for (address, line) in [
        (&board.calls, "POST /agents/a"),
        (&board.admin, "POST /api/breakers/a/close"),
        (&board.admin, "GET /"),
    ] {
        let own = format!("http://{address}");
        for (headers, is_let_in) in [
            (vec![("host", "rebound.example:7070")], false),
            (vec![("host", "127.0.0.1.example")], false),
            (
                vec![
                    ("host", "rebound.example"),
                    ("origin", "http://rebound.example"),
                    ("sec-fetch-site", "same-origin"),
                ],
                false,
            ),
            (vec![("origin", "https://other.example")], false),
            (vec![("origin", "https://ours.example.other.example")], false),
            (vec![("origin", "http://localhost:3001")], false),
            (vec![("origin", "null")], false),
            (vec![cross_site, ("sec-fetch-dest", "image")], false),
            (vec![cross_site, ("sec-fetch-dest", "document")], line == "GET /"),
            (vec![("host", "LOCALHOST:1")], true),
            (vec![("host", "[::1]:1")], true),
            (vec![("host", "ours.example:443")], true),
            (vec![("origin", &own)], true),
            (vec![("origin", "http://localhost:3000"), cross_site], true),
        ] {
            let answer = board.send_to(address, line, &headers, b"");
            assert_eq!(
                answer.header("fuseboard-error"),
                (!is_let_in).then_some("forbidden"),
                "{line} {headers:?}"
            );
        }
    }
    assert_eq!(service.requests().len(), 5);
    assert_eq!(board.ask_admin("GET /healthz", &[("host", "pod.example")]).status(), 200);
}

#[test]
fn behind_a_proxy_a_board_with_keys_takes_any_host_but_no_foreign_origin() {
    let service = Service::echoing();
    let board = Board::start(&(Board::config(&[&service], "", "") + "keys: {app: k}"));
    let proxied =
        [("host", "board.example"), ("x-api-key", "k"), ("origin", "https://other.example")];
    assert_eq!(board.send("GET /agents/a", &proxied[..2], b"").status(), 200);
    board.send("GET /agents/a", &proxied, b"").error(403, "forbidden");
}
