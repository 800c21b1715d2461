//! A caller's request, kept as its bytes. Only its outline is checked; the rest is the upstream's to judge.

use crate::{
    DEFAULT_LIMIT, Route, Usage,
    json::{Node, Object, Read},
    openai,
    report::BYTES_A_TOKEN,
};
use bytes::Bytes;
use std::{borrow::Cow, ops::Range};

/// Bytes to put in place of others.
pub(crate) type Edit<'a> = (Range<usize>, Cow<'a, str>);

const LONGEST_MODEL: usize = 1024;

#[derive(Debug)]
pub struct Request {
    route: Route,
    body: Bytes,
    model: String,
    pub(crate) model_span: Range<usize>,
    stream: bool,
    limit: Option<u64>,
    /// Set only if the caller named no limit.
    pub(crate) default_limit: Option<u64>,
    choices: u64,
    costly_tier: Option<&'static str>,
    state: Option<Vec<String>>,
    pub(crate) query: Option<String>,
}

impl Request {
    /// The error is a sentence for the caller.
    pub fn parse(route: Route, body: Bytes) -> Result<Self, String> {
        let body = body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        let fields = fields_of(&body)?;
        Self::read(route, &body, &fields).map_err(|problem| fields.describe(problem))
    }

    fn read(route: Route, body: &Bytes, fields: &Object) -> Read<Self> {
        // The board and the upstream might each go by a different one.
        for name in ["model", "stream", "messages", "stream_options"] {
            if let Some((_, second)) = fields.entries().filter(|entry| entry.0 == name).nth(1) {
                return Err(second.problem("is given twice"));
            }
        }
        fields.check_depth()?;
        let model = fields.need("model")?;
        model.check(model.json().len() <= LONGEST_MODEL, "is longer than 1,024 bytes")?;
        match route {
            Route::Chat | Route::Messages | Route::CountTokens => check_messages(route, fields)?,
            Route::Responses => fields.get("input").map_or(Ok(()), check_content)?,
            Route::Embeddings => check_text_or_array(fields.need("input")?)?,
        }
        for tool in fields.items("tools")? {
            tool.check(tool.is_object(), "must be an object")?;
        }
        let mut limit = None;
        for name in ["max_tokens", "max_completion_tokens", "max_output_tokens"] {
            // Some servers take -1 for no limit.
            let tokens = fields.read(name, Node::number)?;
            limit = tokens.map(|it| if it < 0.0 { u64::MAX } else { it as u64 }).or(limit);
        }
        Ok(Self {
            route,
            body: body.clone(),
            model: model.text()?.into_owned(),
            model_span: model.span(body),
            stream: fields.read("stream", Node::flag)?.unwrap_or(false) && route.generates(),
            limit,
            default_limit: None,
            costly_tier: fields
                .get("service_tier")
                .and_then(|asked| ["priority", "fast"].into_iter().find(|it| asked.is(it))),
            choices: fields.get("n").and_then(|n| n.count().ok()).unwrap_or(1).max(1),
            state: if route == Route::Responses { openai::state_of(fields)? } else { None },
            query: None,
        })
    }

    /// The query of the caller's URL, which Anthropic's SDK uses to mark a beta.
    #[must_use]
    pub fn with_query(self, query: Option<&str>) -> Self {
        Self { query: query.filter(|_| self.route.is_anthropic()).map(str::to_owned), ..self }
    }

    /// The limit on output tokens to send if the caller named none.
    pub fn with_default_limit(mut self, tokens: Option<u32>) -> Result<Self, String> {
        if self.limit.is_none() && self.route.generates() {
            self.default_limit = tokens.map(u64::from);
        }
        if self.route == Route::Messages && self.limit().is_none() {
            return Err("`max_tokens` is missing".into());
        }
        Ok(self)
    }

    pub fn route(&self) -> Route {
        self.route
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn is_streamed(&self) -> bool {
        self.stream
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// On output tokens.
    pub fn limit(&self) -> Option<u64> {
        self.limit.or(self.default_limit).filter(|&tokens| tokens != u64::MAX)
    }

    /// The most that it is likely to be billed for, given an estimate of its input.
    pub fn worst_usage(&self, input: u64) -> Usage {
        let each = self.limit().unwrap_or(DEFAULT_LIMIT);
        let output = if self.route.generates() { each.saturating_mul(self.choices) } else { 0 };
        let holds = |text: &[u8]| memchr::memmem::find(&self.body, text).is_some();
        let caches = self.route == Route::Messages && holds(b"\"cache_control\"");
        let cache_write = if caches { input } else { 0 };
        let cache_write_1h = if caches && holds(b"\"1h\"") { input } else { 0 };
        Usage { input, output, cache_write, cache_write_1h, ..Usage::default() }
    }

    /// The `service_tier` that it asks for, if that costs more than the usual one.
    pub fn costly_tier(&self) -> Option<&'static str> {
        self.costly_tier
    }

    /// Set if it depends on something that one upstream holds, to the ids that may show which.
    pub fn state(&self) -> Option<&[String]> {
        self.state.as_deref()
    }

    /// Roughly its tokens: four bytes of text to one, and a guess for each attachment.
    pub fn input_estimate(&self) -> u64 {
        const IMAGE: usize = 1600;
        const PDF_BYTES_A_TOKEN: usize = 40;
        let (mut text, mut attached, mut start) = (self.body.len(), 0, 0);
        let may_hold_file = if text > 4 * IMAGE { &self.body[..] } else { &[] };
        for end in memchr::memchr_iter(b'"', may_hold_file) {
            let string = &self.body[std::mem::replace(&mut start, end)..end];
            let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
            if string.len() > 4 * IMAGE && string.iter().skip(128).all(is_base64) {
                let is_pdf = memchr::memmem::find(&string[..128], b"JVBER").is_some();
                text -= string.len();
                attached += IMAGE.max(if is_pdf { string.len() / PDF_BYTES_A_TOKEN } else { 0 });
            }
        }
        (text.div_ceil(BYTES_A_TOKEN) + attached) as u64
    }

    /// Runs a reader over the whole request, and names the field if it has a problem.
    pub(crate) fn inspect<'a, T>(
        &'a self,
        read: impl FnOnce(&Object<'a>) -> Read<T>,
    ) -> Result<T, String> {
        let fields = fields_of(&self.body)?;
        read(&fields).map_err(|problem| fields.describe(problem))
    }

    /// It goes last in the object, so that it wins over a `null` of the caller's.
    pub(crate) fn added(&self, name: &str, json: impl std::fmt::Display) -> Edit<'static> {
        let close = self.body.trim_ascii_end().len() - 1;
        (close..close, format!(",\"{name}\":{json}").into())
    }

    /// The edits must not overlap.
    pub(crate) fn edited(&self, mut edits: Vec<Edit>) -> Bytes {
        if edits.is_empty() {
            return self.body.clone();
        }
        edits.sort_by_key(|edit| edit.0.start);
        let added: usize = edits.iter().map(|edit| edit.1.len()).sum();
        let (mut body, mut copied) = (Vec::with_capacity(self.body.len() + added), 0);
        for (span, text) in edits {
            body.extend_from_slice(&self.body[copied..span.start]);
            body.extend_from_slice(text.as_bytes());
            copied = span.end;
        }
        body.extend_from_slice(&self.body[copied..]);
        body.into()
    }
}

fn fields_of(body: &[u8]) -> Result<Object<'_>, String> {
    let text = str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
    Object::parse(text).map_err(|error| format!("the body is not a JSON request: {error}"))
}

fn check_messages(route: Route, fields: &Object) -> Read<()> {
    for message in fields.need("messages")?.items()? {
        let message = message.object()?;
        let role = message.need("role")?;
        role.check(role.is_text(), "must be a string")?;
        if route.is_anthropic() {
            message.need("content")?;
        }
        message.get("content").map_or(Ok(()), check_content)?;
        if let Some(calls) = message.get("tool_calls") {
            calls.check(calls.is_array(), "must be an array")?;
        }
    }
    fields.get("system").filter(|_| route.is_anthropic()).map_or(Ok(()), check_content)
}

fn check_content(content: Node) -> Read<()> {
    check_text_or_array(content)?;
    let parts = if content.is_array() { content.items()? } else { Vec::new() };
    parts.into_iter().try_for_each(|part| part.check(part.is_object(), "must be an object"))
}

fn check_text_or_array(value: Node) -> Read<()> {
    value.check(value.is_text() || value.is_array(), "must be a string or an array")
}
