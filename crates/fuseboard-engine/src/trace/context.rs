//! W3C's `traceparent`. OpenTelemetry's own reader allocates, and takes ids of any length.

use crate::headers::TRACEPARENT;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use std::fmt;

const SAMPLED: u8 = 1;
/// With the flag that says that the trace's id is random.
const KNOWN_FLAGS: u8 = 3;

/// Names one span of one trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Context {
    pub trace: u128,
    pub span: u64,
    flags: u8,
}

impl Context {
    pub(crate) fn root(trace: u128) -> Self {
        Self { trace, span: 0, flags: SAMPLED }.child()
    }

    /// `None` if there is none, or it is malformed.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        Self::parse(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut hex = |digits| {
            let is_hex =
                |it: &&str| it.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|it| it.len() == digits).filter(is_hex)?, 16)
                .ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        // A later version may have more fields.
        let is_valid =
            version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self { trace, span, flags: flags & KNOWN_FLAGS })
    }

    #[must_use]
    pub(crate) fn child(self) -> Self {
        Self { span: fastrand::u64(1..), ..self }
    }

    pub fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub(crate) fn sampled(self, is_sampled: bool) -> Self {
        Self { flags: self.flags & !SAMPLED | u8::from(is_sampled), ..self }
    }

    pub(crate) fn trace_id(self) -> String {
        format!("{:032x}", self.trace)
    }

    pub(crate) fn put_in(self, headers: &mut HeaderMap) {
        if let Ok(value) = HeaderValue::from_bytes(&self.text()) {
            headers.insert(TRACEPARENT, value);
        }
    }

    pub(crate) fn text(self) -> [u8; 55] {
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        let mut put = |start: usize, bytes: &[u8]| {
            for (digits, byte) in text[start..].chunks_exact_mut(2).zip(bytes) {
                digits.copy_from_slice(
                    &[byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[it as usize]),
                );
            }
        };
        put(3, &self.trace.to_be_bytes());
        put(36, &self.span.to_be_bytes());
        put(53, &[self.flags]);
        text
    }
}

impl fmt::Display for Context {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.text()))
    }
}

impl From<Context> for String {
    fn from(context: Context) -> Self {
        context.to_string()
    }
}

impl TryFrom<String> for Context {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a traceparent")
    }
}
