#![cfg(test)]

use bytes::Bytes;
use fuseboard_core::Verdict::{self, *};
use fuseboard_llm::{
    NoAnswer, Supplied,
    openai::{ChatRequest, ChatStream, judge_answer, judge_error},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use std::io::Write;

const ROLE: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
const TEXT: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"é\"},\"finish_reason\":null}]}\n\n";
const STOP: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

/// What the caller gets, and how it ends: `None` for a cut.
fn read(stream: &[u8], piece: usize) -> (String, Option<Result<Verdict, NoAnswer>>) {
    let (mut reader, mut passed, mut pieces) =
        (ChatStream::new(4096), vec![], stream.chunks(piece));
    let end = loop {
        let Some(step) = pieces.next().map(|piece| reader.feed(piece)).or_else(|| reader.close())
        else {
            break None;
        };
        passed.extend(step.bytes);
        if step.end.is_some() {
            break step.end;
        }
    };
    (String::from_utf8_lossy(&passed).into(), end)
}

#[test]
fn only_the_model_changes_in_a_request() {
    let body = r#"{ "x":{"model":"inner"}, "model" : "caf\u00e9", "messages":[], "n":1.50 }"#;
    for prefix in ["", "\u{feff}"] {
        let request = ChatRequest::parse(format!("{prefix}{body}").into()).unwrap();
        assert_eq!(request.model(), "café");
        assert_eq!(request.for_upstream(Some("\"real\""), ""), body.replace(r"caf\u00e9", "real"));
    }
}

#[test]
fn a_default_limit_is_sent_only_if_the_caller_named_none() {
    for (theirs, ours) in [
        ("", r#","limit":9"#),
        (r#","max_tokens":null"#, r#","limit":9"#),
        (r#","max_completion_tokens":1"#, ""),
    ] {
        let mut request =
            ChatRequest::parse(format!("{{\"messages\":[],\"model\":\"m\"{theirs}}}\n").into())
                .unwrap();
        request.set_default_limit(Some(9));
        assert_eq!(
            request.for_upstream(None, "limit"),
            format!("{{\"messages\":[],\"model\":\"m\"{theirs}{ours}}}\n")
        );
    }
}

#[test]
fn a_bad_request_names_its_fault() {
    for (body, fault) in [
        ("", "not a JSON request"),
        (r#"["a",[],false]"#, "not an array"),
        (r#"{"messages":[]}"#, "`model` is missing"),
        (r#"{"model":4,"messages":[]}"#, "`model` must be a string"),
        (r#"{"model":"a","model":"b","messages":[]}"#, "duplicate field `model`"),
        (r#"{"model":"a","messages":"hi"}"#, "`messages` must be an array"),
        (r#"{"model":"a","messages":[],"stream":"yes"}"#, "`stream` must be"),
    ] {
        let message = ChatRequest::parse(body.into()).unwrap_err();
        assert!(message.contains(fault), "{body}: {message}");
    }
}

#[test]
fn a_200_is_judged_by_its_body() {
    let judge = |body: &'static str| judge_answer(&body.into());
    assert_eq!(
        judge(r#"{"choices":[{"message":{"content":"a","refusal":null}}],"error":null}"#),
        Ok(Success)
    );
    assert_eq!(judge(r#"{"choices":[{"message":{"refusal":"no"}}]}"#), Ok(Rejected));
    assert_eq!(judge(r#"{"choices":[{"finish_reason":"content_filter"}]}"#), Ok(Rejected));
    assert!(matches!(judge(r#"{"error":{"message":"busy"}}"#), Err(NoAnswer::Error(_))));
    for body in ["<html>", "", "{}", r#"{"choices":[]}"#, r#"{"choices":[{}]}"#] {
        assert!(matches!(judge(body), Err(NoAnswer::Malformed(_))), "{body}");
    }
}

#[test]
fn an_error_is_judged_by_whose_fault_it_is() {
    // The verdict when the board chose the key and the model, and when the caller did.
    for (status, body, boards, callers) in [
        (Some(401), r#"{"error":{"code":"invalid_api_key"}}"#, Denied, Rejected),
        (Some(404), r#"{"error":{"code":"model_not_found"}}"#, Denied, Unsuitable),
        (Some(429), r#"{"error":{"type":"insufficient_quota","code":null}}"#, Denied, Denied),
        (Some(429), r#"{"error":{"code":"rate_limit_exceeded"}}"#, Throttled, Throttled),
        (Some(400), r#"{"error":{"code":"context_length_exceeded"}}"#, Unsuitable, Unsuitable),
        (
            Some(400),
            r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#,
            Unsuitable,
            Unsuitable,
        ),
        (
            Some(400),
            r#"{"message":"This model's maximum context length is 4096"}"#,
            Unsuitable,
            Unsuitable,
        ),
        (Some(400), r#"{"error":"bad"}"#, Rejected, Rejected),
        (Some(502), "<html>", Failed, Failed),
        (None, r#"{"error":{"code":429}}"#, Throttled, Throttled),
        (None, r#"{"error":{"code":200}}"#, Failed, Failed),
    ] {
        let judge = |ours| {
            judge_error(status, body.as_bytes(), Supplied { credentials: ours, model: ours })
        };
        assert_eq!((judge(true), judge(false)), (boards, callers), "{body}");
    }
}

#[test]
fn keep_alives_and_preambles_are_not_content() {
    let mut reader = ChatStream::new(4096);
    for frame in [": ping\n\n", "data:\n\n", "data: {\"choices\":[]}\n\n", ROLE] {
        assert!(!reader.feed(frame.as_bytes()).content, "{frame}");
    }
    assert!(
        reader
            .feed(b"data: {\"choices\":[{\"delta\":\ndata: {\"reasoning_content\":\"hm\"}}]}\n\n")
            .content
    );
}

#[test]
fn a_stream_is_complete_once_its_last_choice_has_finished() {
    let whole = [ROLE, TEXT, STOP, DONE].concat();
    let finished_at = whole.len() - DONE.len() - 2;
    for length in 0..=whole.len() {
        let (passed, end) = read(&whole.as_bytes()[..length], 7);
        assert_eq!(end, (length >= finished_at).then_some(Ok(Success)), "cut at {length}");
        assert_eq!(passed.trim_end().ends_with("[DONE]"), end.is_some(), "cut at {length}");
        assert!(passed.is_empty() || passed.ends_with("\n\n"), "cut at {length}");
    }
    let second_choice_open = [TEXT, &TEXT.replace(":0,", ":1,"), STOP].concat();
    assert_eq!(read(second_choice_open.as_bytes(), 7).1, None);
}

#[test]
fn a_bad_frame_ends_the_stream_and_is_not_passed_on() {
    for bad in [
        "data: junk\n\n",
        "data: {\"error\":{\"message\":\"x\"}}\n\n",
        &"a".repeat(5000),
        "error: {\"code\":500}\n\n",
        "data: {\"object\":\"error\"}\n\n",
        &STOP.replace("stop", "error"),
    ] {
        let (passed, end) = read([TEXT, bad, STOP, DONE].concat().as_bytes(), 100);
        assert_eq!(passed, TEXT);
        assert!(matches!(end, Some(Err(_))));
    }
    assert!(matches!(read([ROLE, DONE].concat().as_bytes(), 100).1, Some(Err(_))));
}

#[test]
fn recorded_answers_pass_unchanged() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/recordings/openai");
    let recording = |name| std::fs::read_to_string(format!("{folder}/{name}"));
    if recording("plain.json").is_err() {
        return writeln!(
            std::io::stderr(),
            "skipped: the optional outside recordings are not here"
        )
        .unwrap();
    }
    for name in
        ["plain.json", "tool_calls_parallel.json", "usage_cache_read.json", "usage_reasoning.json"]
    {
        assert_eq!(judge_answer(&recording(name).unwrap().into()), Ok(Success), "{name}");
    }
    for name in ["stream.sse", "stream_tool_calls_parallel.sse"] {
        let stream = recording(name).unwrap();
        let (passed, end) = read(stream.as_bytes(), 13);
        assert_eq!((passed.trim_end(), end), (stream.trim_end(), Some(Ok(Success))), "{name}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn where_a_stream_is_split_and_how_its_lines_end_changes_nothing(
        piece in 1..200usize, newline in select(vec!["\n", "\r\n", "\r"]),
    ) {
        let stream = [": hi\n\n", ROLE, TEXT, TEXT, STOP, DONE].concat().replace('\n', newline);
        let (passed, end) = read(stream.as_bytes(), piece);
        prop_assert_eq!((passed.trim_end(), end), (stream.trim_end(), Some(Ok(Success))));
    }

    #[test]
    fn no_stream_succeeds_without_content(
        parts in vec(select(vec!["\n", "\r", "data:", "{", "}", ":", "\u{feff}", "[DONE]", ROLE, DONE]), 0..30),
        piece in 1..20usize,
    ) {
        let stream = Bytes::from(parts.concat());
        prop_assert!(!matches!(read(&stream, piece).1, Some(Ok(_))));
    }
}
