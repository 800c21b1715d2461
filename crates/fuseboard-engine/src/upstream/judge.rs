//! The verdict on an upstream's answer.

use super::{Fault, Upstream};
use crate::{headers, plan::Api};
use bytes::Bytes;
use fuseboard_core::{Judgement, Verdict};
use fuseboard_llm::{NoAnswer, openai, verdict_of_status};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use std::time::SystemTime;

pub(crate) type Judged = (Judgement, Response<Bytes>);

impl Upstream {
    /// The verdict that the config gives this status, whatever the body says.
    pub(crate) fn configured_verdict(&self, status: StatusCode) -> Option<Verdict> {
        self.plan.verdicts.iter().find(|entry| entry.0 == status).map(|entry| entry.1)
    }

    pub(crate) fn judge(&self, answer: Response<Bytes>) -> Result<Judged, Fault> {
        let (status, headers, supplied) = (answer.status(), answer.headers(), self.target.supplied);
        let verdict = match (self.configured_verdict(status), self.plan.api) {
            (Some(verdict), _) => verdict,
            _ if status.is_informational() => {
                return Err(Fault::Malformed("the upstream switched protocols"));
            }
            _ if status.as_u16() >= 400 && is_relayed(headers) => Verdict::Throttled,
            (_, Api::OpenAi) if status.is_success() => match openai::judge_answer(answer.body()) {
                Ok(verdict) => verdict,
                Err(problem) => {
                    return self.judge_no_answer(problem, answer.into_parts().0.headers);
                }
            },
            (_, Api::OpenAi) if status.as_u16() >= 400 => {
                openai::judge_error(Some(status.as_u16()), answer.body(), supplied)
            }
            _ => verdict_of_status(status.as_u16(), supplied),
        };
        Ok(self.conclude(verdict, answer))
    }

    /// An error inside a 200 is given the status that it should have had, so that it cannot pass for
    /// an answer.
    pub(crate) fn judge_no_answer(
        &self,
        problem: NoAnswer,
        mut headers: HeaderMap,
    ) -> Result<Judged, Fault> {
        let error = match problem {
            NoAnswer::Error(error) => error,
            NoAnswer::Malformed(what) => return Err(Fault::Malformed(what)),
        };
        let verdict = openai::judge_error(None, &error, self.target.supplied);
        let mut answer = Response::new(error);
        *answer.status_mut() = match verdict {
            Verdict::Rejected | Verdict::Unsuitable => StatusCode::BAD_REQUEST,
            Verdict::Throttled => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::BAD_GATEWAY,
        };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *answer.headers_mut() = headers;
        Ok(self.conclude(verdict, answer))
    }

    fn conclude(&self, verdict: Verdict, mut answer: Response<Bytes>) -> Judged {
        let mut judgement = Judgement::new(verdict);
        if verdict != Verdict::Success {
            judgement = judgement.with_hint(
                headers::retry_hint(answer.headers(), SystemTime::now()).unwrap_or_default(),
            );
            judgement.may_retry &=
                answer.headers().get(headers::SHOULD_RETRY).is_none_or(|value| value != "false");
            self.target.redact(&mut answer);
        }
        (judgement, answer)
    }
}

/// A service that passes on a board's own refusal is well; something behind it is not.
fn is_relayed(headers: &HeaderMap) -> bool {
    headers.contains_key(headers::ERROR) && headers.contains_key(header::RETRY_AFTER)
}
