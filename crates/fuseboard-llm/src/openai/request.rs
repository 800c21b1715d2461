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
        Ok(Self { body: body.slice_ref(json), model, model_span, stream })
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

    /// The same bytes but for `model`, which is given as a JSON string.
    pub fn with_model(&self, model_json: &str) -> Bytes {
        let Range { start, end } = self.model_span;
        [&self.body[..start], model_json.as_bytes(), &self.body[end..]].concat().into()
    }
}
