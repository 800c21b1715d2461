use super::read_object;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::ops::Range;

/// A caller's request, kept as its bytes. Only what routing needs is read.
#[derive(Debug)]
pub struct ChatRequest {
    body: Bytes,
    model: String,
    model_span: Range<usize>,
    stream: bool,
    has_limit: bool,
    default_limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Fields<'a> {
    #[serde(borrow)]
    model: Option<&'a RawValue>,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    max_tokens: Option<&'a RawValue>,
    max_completion_tokens: Option<&'a RawValue>,
}

impl ChatRequest {
    /// The error is a sentence for the caller.
    pub fn parse(body: Bytes) -> Result<Self, String> {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let fields: Fields = read_object(json)
            .map_err(|error| format!("the body is not a JSON request: {error}"))?;
        let raw_model = fields.model.ok_or("`model` is missing; it names an agent")?.get();
        let model = serde_json::from_str(raw_model)
            .map_err(|_| "`model` must be a string that names an agent")?;
        if !fields.messages.is_some_and(|raw| raw.get().starts_with('[')) {
            return Err("`messages` must be an array".into());
        }
        let stream = match fields.stream.map(RawValue::get) {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err("`stream` must be true or false".into()),
        };
        let start = raw_model.as_ptr().addr() - json.as_ptr().addr();
        let model_span = start..start + raw_model.len();
        let has_limit = fields.max_tokens.or(fields.max_completion_tokens).is_some();
        Ok(Self {
            body: body.slice_ref(json),
            model,
            model_span,
            stream,
            has_limit,
            default_limit: None,
        })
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

    /// The limit on output tokens to send if the caller named none.
    pub fn set_default_limit(&mut self, tokens: Option<u32>) {
        self.default_limit = tokens.filter(|_| !self.has_limit);
    }

    /// The same bytes, but for `model` (given as a JSON string) and a default limit under this name.
    pub fn for_upstream(&self, model_json: Option<&str>, limit_name: &str) -> Bytes {
        if model_json.is_none() && self.default_limit.is_none() {
            return self.body.clone();
        }
        let Range { start, end } = self.model_span;
        let model = model_json.map_or(&self.body[start..end], str::as_bytes);
        // Last in the object, so that it wins over a `null` of the caller's.
        let limit = self
            .default_limit
            .map(|tokens| format!(",\"{limit_name}\":{tokens}"))
            .unwrap_or_default();
        let (rest, close) = self.body[end..].split_at(self.body.trim_ascii_end().len() - 1 - end);
        [&self.body[..start], model, rest, limit.as_bytes(), close].concat().into()
    }
}
