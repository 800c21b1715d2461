//! Responses in the board's own name.

use bytes::Bytes;
use fuseboard_engine::{Code, Error, headers};
use fuseboard_llm::openai;
use http::{HeaderValue, Response, header};
use serde_json::{Value, json};

/// The API that the caller speaks.
#[derive(Clone, Copy)]
pub enum Dialect {
    Plain,
    OpenAi,
}

pub fn json(body: &Value) -> Response<Bytes> {
    let mut response = Response::new(body.to_string().into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn error(dialect: Dialect, error: &Error) -> Response<Bytes> {
    let (status, code) = (error.code.status(), error.code.as_str());
    let mut response = json(&match dialect {
        Dialect::Plain => json!({"error": {"code": code, "message": error.message}}),
        Dialect::OpenAi => openai::write::error(status.as_u16(), code, &error.message),
    });
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(headers::ERROR, HeaderValue::from_static(code));
    headers.insert(headers::SHOULD_RETRY, HeaderValue::from_static("false"));
    if let Some(wait) = error.retry_after {
        let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
        headers.insert(header::RETRY_AFTER, seconds.max(1).into());
    }
    if error.code == Code::Unauthorized {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
