//! OpenAI's Chat Completions, as vLLM, Ollama and llama.cpp also speak it.

mod answer;
mod error;
mod request;
mod stream;
pub mod write;

pub use answer::{Text, judge_answer, text_of};
pub use error::{error_message, judge_error};
pub use request::ChatRequest;
pub use stream::ChatStream;

use crate::NoAnswer;
use serde::Deserialize;
use serde_json::value::RawValue;

const FINISHED_IN_ERROR: NoAnswer = NoAnswer::Malformed("the answer has the finish reason `error`");

/// Reads a JSON object. A derived struct alone would also accept an array.
fn read_object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    if json.trim_ascii_start().starts_with(b"[") {
        return Err(serde::de::Error::custom("expected an object, not an array"));
    }
    serde_json::from_slice(json)
}

/// Providers write "nothing" in many ways.
fn has_value(field: Option<&RawValue>) -> bool {
    field.is_some_and(|raw| !matches!(raw.get(), "\"\"" | "[]" | "{}" | "false"))
}

fn is_word(field: Option<&RawValue>, word: &str) -> bool {
    field.is_some_and(|raw| raw.get().trim_matches('"') == word)
}
