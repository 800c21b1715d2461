use crate::{
    headers::{IDEMPOTENCY_KEY, TRACESTATE, drop_hop_by_hop},
    trace::Context,
};
use bytes::Bytes;
use fuseboard_llm::Request;
use fuseboard_store::Body;
use http::{HeaderMap, HeaderValue, Method, header};
use std::sync::Arc;
use uuid::Uuid;

/// What a caller asks for, in the form that every attempt is made from.
pub struct Call {
    pub(crate) caller: Option<Arc<str>>,
    pub(crate) headers: HeaderMap,
    pub(crate) payload: Payload,
    /// The caller's span.
    pub(crate) parent: Option<Context>,
}

pub enum Payload {
    /// `path` is empty or starts with a slash, and is appended to the upstream's URL.
    Service {
        method: Method,
        path: String,
        query: Option<String>,
        body: Bytes,
    },
    Model(Request),
    /// A plain body for a model, and the request made from it. Its answer is the model's text.
    Prompt {
        input: Box<Body>,
        request: Request,
    },
}

impl Payload {
    /// What a model is asked.
    pub(crate) fn request(&self) -> Option<&Request> {
        match self {
            Self::Service { .. } => None,
            Self::Model(request) | Self::Prompt { request, .. } => Some(request),
        }
    }
}

impl Call {
    /// `headers` are the caller's, less the board's own keys.
    pub fn new(caller: Option<Arc<str>>, mut headers: HeaderMap, payload: Payload) -> Self {
        let framed = headers.contains_key(header::CONTENT_LENGTH)
            || headers.contains_key(header::TRANSFER_ENCODING);
        drop_hop_by_hop(&mut headers);
        headers.remove(header::EXPECT);
        headers.remove(header::CONTENT_LENGTH);
        if let Payload::Prompt { .. } = payload {
            headers.remove(header::CONTENT_ENCODING);
        }
        if let Payload::Service { body, .. } = &payload {
            // The client states every other length by itself.
            if framed && body.is_empty() {
                headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
            }
            if let header::Entry::Vacant(entry) = headers.entry(IDEMPOTENCY_KEY)
                && let Ok(key) = HeaderValue::from_str(
                    Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer()),
                )
            {
                entry.insert(key);
            }
        }
        let parent = Context::of(&headers);
        if parent.is_none() {
            headers.remove(TRACESTATE);
        }
        Self { caller, headers, payload, parent }
    }
}
