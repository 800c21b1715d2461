use crate::{Supplied, verdict_of_status};
use fuseboard_core::Verdict;
use serde_json::Value;

/// Real errors are far smaller. Anything larger is judged by its status.
const LARGEST_READ: usize = 64 * 1024;

const MONEY_GONE: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
];
const LACKING: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "unsupported_parameter",
    "unsupported_value",
];
const LACKING_PHRASES: &[&str] =
    &["maximum context length", "exceeds the context window", "does not support tools"];

/// Judges an error by its status and body. An error inside a 200 has no status of its own.
pub fn judge_error(status: Option<u16>, body: &[u8], supplied: Supplied) -> Verdict {
    let error = read(body);
    let named = |names: &[&str]| {
        ["code", "type"]
            .iter()
            .filter_map(|key| error[key].as_str())
            .any(|name| names.contains(&name))
    };
    // vLLM and llama.cpp put a status in `code`.
    let own_status = error["code"]
        .as_u64()
        .and_then(|code| u16::try_from(code).ok())
        .filter(|code| *code >= 400);
    let status = status.or(own_status);
    let message = message(&error).unwrap_or_default();
    if status == Some(402) || named(MONEY_GONE) {
        Verdict::Denied
    } else if named(LACKING)
        || LACKING_PHRASES.iter().any(|phrase| message.contains(phrase))
        || status == Some(413)
    {
        Verdict::Unsuitable
    } else if status == Some(404) || named(&["model_not_found"]) {
        // The board chooses the path, so a 404 is about the model or the configured URL.
        if supplied.model { Verdict::Denied } else { Verdict::Unsuitable }
    } else if let Some(status) = status {
        verdict_of_status(status, supplied)
    } else if named(&["rate_limit_exceeded", "slow_down"]) {
        Verdict::Throttled
    } else if named(&["content_filter", "invalid_request_error"]) {
        Verdict::Rejected
    } else {
        Verdict::Failed
    }
}

/// The sentence in a provider's error.
pub fn error_message(body: &[u8]) -> Option<String> {
    message(&read(body)).map(str::to_owned)
}

/// Most servers wrap the error in `error`; some versions of vLLM do not.
fn read(body: &[u8]) -> Value {
    let mut json: Value =
        serde_json::from_slice(&body[..body.len().min(LARGEST_READ)]).unwrap_or_default();
    json.get_mut("error").map(Value::take).unwrap_or(json)
}

fn message(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error.as_str())
}
