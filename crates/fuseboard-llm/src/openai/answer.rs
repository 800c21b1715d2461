use super::{FINISHED_IN_ERROR, has_value, is_word, read_object};
use crate::NoAnswer;
use bytes::Bytes;
use fuseboard_core::Verdict;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Completion<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    message: Option<Message<'a>>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    refusal: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
}

/// Judges the body of a 2xx: an answer, a safety block, or neither.
pub fn judge_answer(body: &Bytes) -> Result<Verdict, NoAnswer> {
    let completion: Completion = read_object(body)
        .map_err(|_| NoAnswer::Malformed("the answer is not a chat completion"))?;
    if has_value(completion.error) || is_word(completion.object, "error") {
        return Err(NoAnswer::Error(body.clone()));
    }
    let choices = completion.choices.unwrap_or_default();
    let blocked = |choice: &Choice| {
        is_word(choice.finish_reason, "content_filter")
            || choice.message.as_ref().is_some_and(|message| has_value(message.refusal))
    };
    if choices.iter().any(|choice| is_word(choice.finish_reason, "error")) {
        Err(FINISHED_IN_ERROR)
    } else if choices.iter().any(blocked) {
        Ok(Verdict::Rejected)
    } else if choices.iter().any(|choice| choice.message.is_some()) {
        Ok(Verdict::Success)
    } else {
        Err(NoAnswer::Malformed("the answer has no message"))
    }
}

/// What a model said, for a caller that wants nothing else.
pub struct Text {
    pub text: String,
    /// Whether its limit on tokens cut it short.
    pub truncated: bool,
}

pub fn text_of(body: &[u8]) -> Option<Text> {
    let choice = read_object::<Completion>(body).ok()?.choices?.into_iter().next()?;
    let truncated = is_word(choice.finish_reason, "length");
    let text = choice.message?.content.and_then(|content| serde_json::from_str(content.get()).ok());
    // A model that reasons can use up its limit before it says anything.
    text.or(truncated.then(String::new)).map(|text| Text { text, truncated })
}
