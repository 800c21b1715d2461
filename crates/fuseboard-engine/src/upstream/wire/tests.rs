use super::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

fn request(method: Method, body: &[u8]) -> Request {
    Request { method, bytes: Bytes::from("?").chain(Bytes::copy_from_slice(body)) }
}

async fn exchange(connection: &mut Connection, request: Request) -> Result<String, Broken> {
    let head = connection.ask(request).await?;
    let mut body = Vec::new();
    while let Some(chunk) = poll_fn(|cx| connection.poll_chunk(cx)).await? {
        body.extend(chunk);
    }
    let (body, then) = (body.escape_ascii(), if connection.rest() { "rests" } else { "closes" });
    Ok(format!("{} {:?} {body} {then}", head.status.as_u16(), head.headers))
}

/// The answer arrives in pieces of this size, and then the upstream closes.
async fn heard(method: Method, answer: &[u8], piece: usize) -> String {
    let (near, mut far) = duplex(piece);
    let answering = async move {
        let _ = far.read_u8().await;
        let _ = far.write_all(answer).await;
    };
    let asking = async { exchange(&mut Connection::over(near), request(method, b"")).await };
    match tokio::join!(asking, answering).0 {
        Ok(heard) => heard,
        Err(Broken::Malformed(_)) => "malformed".into(),
        Err(_) => "cut".into(),
    }
}

fn answers() -> Vec<(String, &'static str)> {
    let two = r#"200 {"content-length": "2"} hi rests"#;
    let last = r#"200 {"content-length": "2"} hi closes"#;
    vec![
        (format!("{OK}Content-Length: 2\r\n\r\nhi"), two),
        (format!("{OK}content-length: 2, 2\r\ncontent-length: 2\r\n\r\nhi"), two),
        ("HTTP/1.1 200\ncontent-length:2\n\nhi".into(), two),
        (
            format!(
                "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hints\r\na: b\r\n\r\n{OK}content-length: 2\r\n\r\nhi"
            ),
            two,
        ),
        (format!("{OK}a: b\r\nkeep-alive: 5\r\nconnection: A\r\ncontent-length: 2\r\n\r\nhi"), two),
        ("HTTP/1.0 200 OK\r\nconnection: Keep-Alive\r\ncontent-length: 2\r\n\r\nhi".into(), two),
        ("HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nhi".into(), last),
        (format!("{OK}connection: close, keep-alive\r\ncontent-length: 2\r\n\r\nhi"), last),
        (format!("{OK}a:\r\na: é\r\n\r\nhi"), r#"200 {"a": "", "a": "\xc3\xa9"} hi closes"#),
        (
            format!("{CHUNKED}1;a=b\r\nh\r\nA \r\ni\r\n3456789\r\n0\r\na: b\r\n\r\n"),
            r"200 {} hi\r\n3456789 rests",
        ),
        (
            format!(
                "{OK}content-length: 1\r\ntransfer-encoding: Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
            ),
            "200 {} hi closes",
        ),
        (format!("{OK}transfer-encoding: identity\r\n\r\nhi"), "200 {} hi closes"),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), "204 {}  rests"),
        (
            "HTTP/1.1 304 Same\r\ncontent-length: 9\r\n\r\n".into(),
            r#"304 {"content-length": "9"}  rests"#,
        ),
        ("HTTP/1.1 101 Switching\r\n\r\n".into(), "101 {}  closes"),
        (String::new(), "cut"),
        (OK.into(), "cut"),
        (format!("{OK}content-length: 3\r\n\r\nhi"), "cut"),
        (format!("{CHUNKED}2\r\nhi\r\n"), "cut"),
        (format!("{CHUNKED}2\r\nhi\r\n0\r\n"), "cut"),
        ("SSH-2.0\r\n".into(), "malformed"),
        ("HTTP/1.1 099 Low\r\n\r\n".into(), "malformed"),
        (
            format!("{OK}content-length: 1\r\ncontent-length: 2\r\ncontent-length: 2\r\n\r\nhi"),
            "malformed",
        ),
        (format!("{OK}content-length: +2\r\n\r\nhi"), "malformed"),
        (format!("{OK}content-length: 99999999999999999999\r\n\r\nhi"), "malformed"),
        (format!("{OK}{}\r\n", "a: b\r\n".repeat(101)), "malformed"),
        ("HTTP/1.0 200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n".into(), "malformed"),
        (format!("{CHUNKED}\r\n\r\n"), "malformed"),
        (format!("{CHUNKED}1\r\nhi\r\n0\r\n\r\n"), "malformed"),
        (format!("{CHUNKED}10000000000000000\r\n"), "malformed"),
    ]
}

#[tokio::test]
async fn an_answer_reads_the_same_however_it_is_cut_into_pieces() {
    for (answer, expected) in answers() {
        for piece in [1, 2, 3, 7, 4096] {
            assert_eq!(heard(Method::POST, answer.as_bytes(), piece).await, expected, "{answer:?}");
        }
    }
    let answer = format!("{OK}content-length: 2\r\n\r\n");
    assert_eq!(
        heard(Method::HEAD, answer.as_bytes(), 64).await,
        r#"200 {"content-length": "2"}  rests"#
    );
    assert!(heard(Method::GET, format!("{answer}hi!").as_bytes(), 64).await.ends_with("hi closes"));
}

#[tokio::test]
async fn damaged_answers_end_and_give_the_same_body_in_any_pieces() {
    let (mut random, answers) = (fastrand::Rng::with_seed(1), answers());
    for _ in 0..5000 {
        let mut answer = answers[random.usize(..15)].0.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let (at, bytes) = (random.usize(..answer.len()), b"\r\n 0:;,fF\0\xff");
            answer.splice(at..at + random.usize(..2), random.choice(*bytes));
        }
        let whole = heard(Method::POST, &answer, 4096).await.replace("closes", "rests");
        let pieces = heard(Method::POST, &answer, 3).await.replace("closes", "rests");
        let is_error = |it: &str| matches!(it, "cut" | "malformed");
        assert!(
            whole == pieces || is_error(&whole) && is_error(&pieces),
            "{}",
            answer.escape_ascii()
        );
    }
}

#[tokio::test]
async fn no_line_and_no_run_of_lines_grows_without_limit() {
    let (long, lines) = ("a".repeat(2 * LONGEST_HEAD), "a: b\r\n".repeat(LONGEST_HEAD / 4));
    let blank = "\r\n".repeat(LONGEST_HEAD);
    for answer in [
        format!("{OK}a: {long}"),
        blank,
        format!("{CHUNKED}1;{long}"),
        format!("{CHUNKED}0\r\n{lines}"),
    ] {
        assert_eq!(heard(Method::POST, answer.as_bytes(), READ_SIZE).await, "malformed");
    }
}

#[tokio::test]
async fn the_request_is_still_written_after_the_answer_has_begun() {
    let (near, mut far) = duplex(16);
    let echo = async move {
        far.write_all(format!("{OK}content-length: 1001\r\n\r\n").as_bytes()).await.unwrap();
        let (reader, mut writer) = tokio::io::split(far);
        tokio::io::copy(&mut reader.take(1001), &mut writer).await.unwrap();
    };
    let (mut connection, body) = (Connection::over(near), "x".repeat(1000));
    let (heard, ()) =
        tokio::join!(exchange(&mut connection, request(Method::POST, body.as_bytes())), echo);
    assert!(heard.is_ok_and(|it| it.ends_with(&format!("?{body} rests"))));
    assert!(!connection.is_open());
}

#[tokio::test]
async fn an_upstream_that_accepts_before_it_reads_gets_the_whole_request_and_one_that_refuses_need_not()
 {
    for (status, gets_all) in [(202, true), (413, false)] {
        let (near, mut far) = duplex(16);
        let hasty = async move {
            far.write_all(format!("HTTP/1.1 {status} -\r\ncontent-length: 0\r\n\r\n").as_bytes())
                .await
                .unwrap();
            far.read_to_end(&mut Vec::new()).await.unwrap()
        };
        let asking = async {
            exchange(&mut Connection::over(near), request(Method::POST, &[0; 9999])).await
        };
        let (heard, read) = tokio::join!(asking, hasty);
        assert_eq!((heard.is_ok(), read == 10_000), (true, gets_all));
    }
}
