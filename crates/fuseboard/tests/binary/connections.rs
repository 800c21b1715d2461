//! The pool, TLS, and callers that hang up.

use crate::support::*;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

fn connections(service: &Service) -> Vec<usize> {
    service.requests().iter().map(|request| request.connection).collect()
}

#[test]
fn connections_are_reused() {
    let service = Service::answering(200, "ok");
    let board = Board::before(&service, "");
    (0..20).for_each(|_| assert_eq!(board.get("/agents/a").status(), 200));
    assert!(connections(&service).into_iter().max() < Some(5));
}

#[test]
fn an_upstream_that_closes_idle_connections_costs_no_attempt() {
    let service = Service::start(|_, wire| !reply(wire, 200, "", b"ok"));
    let board = Board::before(&service, "retry: off, breaker: {consecutive_failures: 1}");
    (0..200).for_each(|_| assert_eq!(board.send("POST /agents/a", &[], b"x").status(), 200));
    assert_eq!(service.requests().len(), 200);
}

#[test]
fn a_close_that_crosses_a_request_is_survived_only_where_it_is_safe() {
    for (idempotent, status, sent_on) in [(true, 200, &[0, 0, 1][..]), (false, 502, &[0, 0])] {
        let count = AtomicUsize::new(0);
        let service = Service::start(move |_, wire| {
            count.fetch_add(1, Relaxed) != 1 && reply(wire, 200, "", b"ok")
        });
        let board = Board::before(&service, &format!("retry: off, idempotent: {idempotent}"));
        board.get("/agents/a");
        eventually(|| board.breaker(0)["in_flight"] == 0);
        assert_eq!(
            (board.get("/agents/a").status(), connections(&service)),
            (status, sent_on.into())
        );
    }
}

#[test]
fn a_hang_up_closes_the_connection_to_the_upstream() {
    let closed = Arc::new(AtomicUsize::new(0));
    let count = closed.clone();
    let service = Service::start(move |_, wire| {
        let _ = wire.read(&mut [0]);
        count.fetch_add(1, Relaxed) > 9
    });
    let board = Board::before(&service, "timeout: 1h");
    let caller = board.open("POST /agents/a HTTP/1.1\r\ncontent-length: 1\r\n\r\nx");
    eventually(|| service.requests().len() == 1);
    drop(caller);
    eventually(|| closed.load(Relaxed) == 1 && board.breaker(0)["in_flight"] == 0);
    eventually(|| board.metric(r#"fuseboard_calls_total{agent="a",outcome="cancelled"}"#) == 1.0);
}

#[test]
fn https_trusts_the_systems_roots_and_nothing_else() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, other) = (certify(), certify());
    let key = ours.signing_key.serialize_der().try_into().unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![ours.cert.der().clone()], key);
    let service = Service::start_with(Some(Arc::new(tls.unwrap())), |_, wire| {
        reply(wire, 200, "", b"secure")
    });
    let yaml = format!(
        "upstreams: {{u: {{url: '{}', retry: off}}}}\nagents: {{a: {{upstreams: [u]}}}}",
        service.url
    );
    let call_trusting = |pem: String| {
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, pem).unwrap();
        Board::start_with(&yaml, &[("SSL_CERT_FILE", roots.path().to_str().unwrap())])
            .get("/agents/a")
    };
    assert!(call_trusting(other.cert.pem()).error(502, "unreachable").contains("certificate"));
    assert_eq!(
        (call_trusting(ours.cert.pem()).text(), service.requests().len()),
        ("secure".into(), 1)
    );
}

#[test]
fn an_answer_that_comes_before_the_request_is_read_is_passed_on() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            std::io::Read::read_exact(&mut socket, &mut [0; 10]).unwrap();
            reply(&mut socket, 413, "connection: close\r\n", b"too big");
        }
    });
    let board = Board::start(&format!(
        "upstreams: {{u: {{url: '{url}', retry: off}}}}\nagents: {{a: {{upstreams: [u]}}}}"
    ));
    let upload = vec![0; 10_000_000];
    (0..20).for_each(|_| assert_eq!(board.send("POST /agents/a", &[], &upload).text(), "too big"));
}

#[test]
fn a_cut_stream_resets_a_caller_that_speaks_http_1_0() {
    let service = Service::start(|_, wire| {
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: application/x-ndjson\r\ntransfer-encoding: chunked";
        wire.write_all(format!("{head}\r\n\r\n3\r\n{{}}\n\r\n").as_bytes()).is_err()
    });
    let board = Board::before(&service, "");
    let heard = std::io::read_to_string(board.open("GET /agents/a HTTP/1.0\r\n\r\n"));
    assert_eq!(heard.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_post_with_no_body_says_so() {
    let service = Service::answering(200, "ok");
    Board::before(&service, "").raw("POST /agents/a HTTP/1.1\r\nconnection: close\r\n\r\n");
    assert_eq!(service.last().header("content-length"), Some("0"));
}

#[test]
fn an_event_that_kills_its_service_over_a_pooled_connection_has_reached_it() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let service = Service::answering(200, "");
    let config = Board::config(&[&service], "retry: {attempts: 1}", "");
    let board = Board::start(
        &config.replace(&service.url, &format!("http://{}", listener.local_addr().unwrap())),
    );
    let is_request =
        |socket: &mut std::net::TcpStream| std::io::Read::read(socket, &mut [0; 4096]).unwrap() > 0;
    let fine = board.event(&[], b"fine");
    let mut socket = listener.accept().unwrap().0;
    assert!(
        is_request(&mut socket)
            && reply(&mut socket, 200, "", b"")
            && board.ended(&fine)["state"] == "done"
    );
    let poison = board.event(&[], b"poison");
    assert!(is_request(&mut socket));
    drop((listener, socket));
    assert_eq!(board.ended(&poison)["reason"], "exhausted");
}
