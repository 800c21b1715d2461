//! Checks on what a caller sends, before any upstream hears of it.

use bytes::Bytes;
use bytesize::ByteSize;
use fuseboard_engine::{Code, Error, body::Held, root_cause};
use http_body_util::BodyExt;
use hyper::body::Body;
use percent_encoding::percent_decode_str;
use std::{borrow::Cow, time::Duration};

const BODY_SILENCE: Duration = Duration::from_secs(60);

/// A body is held whole, so that it can be sent again.
pub async fn read_body<B>(mut body: B, max_body: usize) -> Result<Bytes, Error>
where
    B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin,
{
    let too_large = || {
        Code::TooLarge
            .with(format!("the body is larger than max_body ({})", ByteSize(max_body as u64)))
    };
    let mut held = Held::expecting(body.size_hint().lower(), max_body).map_err(|_| too_large())?;
    while !body.is_end_stream() {
        let frame = tokio::time::timeout(BODY_SILENCE, body.frame()).await;
        let Some(frame) = frame.map_err(|_| Code::BadRequest.with("the body stopped arriving"))?
        else {
            break;
        };
        let frame = frame.map_err(|error| {
            Code::BadRequest.with(format!("the body is broken: {}", root_cause(&error)))
        })?;
        held.push(frame.into_data().unwrap_or_default()).map_err(|_| too_large())?;
    }
    Ok(held.into_bytes())
}

/// Refuses a path that some server would resolve to a place above its upstream's URL.
pub fn confined(path: &str) -> Result<&str, Error> {
    let decoded = Cow::from(percent_decode_str(path));
    if decoded.split(|byte| b"/\\;".contains(byte)).any(|segment| segment == b"..") {
        return Err(Code::BadRequest.with("the path may not hold a `..` segment"));
    }
    Ok(path)
}
