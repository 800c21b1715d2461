//! The wire formats of model providers, with no I/O. Internal to Fuseboard: no stable API.
#![doc(hidden)]

pub mod openai;
mod sse;

use bytes::Bytes;
use fuseboard_core::Verdict;

/// Which parts of a request came from the board's config, and so are not the caller's fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Supplied {
    pub credentials: bool,
    pub model: bool,
}

/// Why a response with a good status holds no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The provider's own error, as JSON.
    Error(Bytes),
    /// What was wrong with it.
    Malformed(&'static str),
}

/// What one more piece of a stream amounts to.
#[derive(Debug, Default)]
pub struct Step {
    /// What may now be passed on.
    pub bytes: Bytes,
    /// Whether it holds real content, as opposed to keep-alives and preambles.
    pub content: bool,
    pub end: Option<Result<Verdict, NoAnswer>>,
}

/// What a status means when the body adds nothing. It serves plain services too.
pub fn verdict_of_status(status: u16, supplied: Supplied) -> Verdict {
    match status {
        200..=399 => Verdict::Success,
        401..=403 if supplied.credentials => Verdict::Denied,
        408 => Verdict::Failed,
        429 => Verdict::Throttled,
        400..=499 => Verdict::Rejected,
        _ => Verdict::Failed,
    }
}
