//! What the board says in its own name.

use serde_json::{Value, json};

pub(super) const DONE: &str = "data: [DONE]\n\n";

/// An error body. `status` only picks the `type`.
pub fn error(status: u16, code: &str, message: &str) -> Value {
    let kind = if status >= 500 { "server_error" } else { "invalid_request_error" };
    json!({"error": {"code": code, "message": message, "type": kind, "param": null}})
}

/// The frame that makes an SDK raise.
pub fn error_frame(status: u16, code: &str, message: &str) -> String {
    format!("data: {}\n\n", error(status, code, message))
}

/// A request of one turn.
pub fn request(model: &str, system: Option<&str>, text: &str, schema: Option<&Value>) -> String {
    let system = system.map(|system| json!({"role": "system", "content": system}));
    let messages: Vec<_> =
        system.into_iter().chain([json!({"role": "user", "content": text})]).collect();
    let mut request = json!({"model": model, "messages": messages});
    if let Some(schema) = schema {
        request["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    }
    request.to_string()
}

pub fn models<'a>(names: impl Iterator<Item = &'a str>) -> Value {
    json!({"object": "list", "data": names.map(model).collect::<Vec<_>>()})
}

pub fn model(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "fuseboard"})
}

/// An answer that no model wrote.
pub struct FixedText<'a> {
    pub id: &'a str,
    pub created: u64,
    pub model: &'a str,
    pub text: &'a str,
}

impl FixedText<'_> {
    pub fn completion(&self) -> String {
        let message = json!({"role": "assistant", "content": self.text});
        self.wrap(
            "chat.completion",
            json!({"index": 0, "message": message, "finish_reason": "stop"}),
        )
    }

    pub fn stream(&self) -> String {
        let frame = |delta: Value, finish: Option<&str>| {
            self.wrap(
                "chat.completion.chunk",
                json!({"index": 0, "delta": delta, "finish_reason": finish}),
            )
        };
        let text = frame(json!({"role": "assistant", "content": self.text}), None);
        format!("data: {text}\n\ndata: {}\n\n{DONE}", frame(json!({}), Some("stop")))
    }

    fn wrap(&self, object: &str, choice: Value) -> String {
        let Self { id, created, model, .. } = self;
        let usage = json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0});
        json!({"id": id, "object": object, "created": created, "model": model, "choices": [choice], "usage": usage})
            .to_string()
    }
}
