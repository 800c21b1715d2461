//! Reads a streamed answer. Only whole, valid frames are passed on, so that an error frame can
//! always follow them.

use super::{FINISHED_IN_ERROR, has_value, is_word, read_object, write};
use crate::{NoAnswer, Step, sse};
use bytes::Bytes;
use fuseboard_core::Verdict;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Debug)]
pub struct ChatStream {
    frames: sse::Frames,
    max_frame: usize,
    progress: Progress,
}

#[derive(Debug, Default)]
struct Progress {
    /// One bit for each choice; the API allows 128.
    begun: u128,
    finished: u128,
    blocked: bool,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
    function_call: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    reasoning_details: Option<&'a RawValue>,
    audio: Option<&'a RawValue>,
}

enum Frame {
    KeepAlive,
    Content,
    Done(Verdict),
}

impl ChatStream {
    pub fn new(max_frame: usize) -> Self {
        Self { frames: sse::Frames::default(), max_frame, progress: Progress::default() }
    }

    /// Takes the next bytes, split anywhere. Not to be called after a step with an end.
    pub fn feed(&mut self, chunk: &[u8]) -> Step {
        self.frames.push(chunk);
        let mut step = Step::default();
        while step.end.is_none()
            && let Some(frame) = self.frames.next()
        {
            match self.progress.read(frame) {
                Ok(Frame::KeepAlive) => {}
                Ok(Frame::Content) => step.content = true,
                Ok(Frame::Done(verdict)) => step.end = Some(Ok(verdict)),
                Err(problem) => {
                    step.end = Some(Err(problem));
                    break;
                }
            }
            self.frames.keep();
        }
        if step.end.is_none() && self.frames.unfinished() > self.max_frame {
            step.end =
                Some(Err(NoAnswer::Malformed("a frame of the stream is larger than max_body")));
        }
        step.bytes = self.frames.take();
        step
    }

    /// No more bytes will come. Returns the last step if the answer lacks only its sentinel, or
    /// ended in the provider's error; `None` if it was cut.
    pub fn close(&mut self) -> Option<Step> {
        let pending = self.frames.unfinished() > 0;
        let last = if pending { self.feed(b"\n\n") } else { Step::default() };
        if let Some(Ok(_) | Err(NoAnswer::Error(_))) = last.end {
            return Some(last);
        }
        let Progress { begun, finished, .. } = self.progress;
        (finished != 0 && begun == finished).then(|| Step {
            bytes: [&last.bytes, write::DONE.as_bytes()].concat().into(),
            content: last.content,
            end: Some(Ok(self.progress.verdict())),
        })
    }
}

impl Progress {
    fn read(&mut self, frame: &[u8]) -> Result<Frame, NoAnswer> {
        let Some(data) = sse::field(frame, b"data:") else {
            // Older versions of llama.cpp send their errors in a field of their own.
            return sse::field(frame, b"error:")
                .map_or(Ok(Frame::KeepAlive), |error| Err(provider_error(&error)));
        };
        let chunk: Chunk = match data.trim_ascii() {
            b"" => return Ok(Frame::KeepAlive),
            b"[DONE]" if self.begun == 0 => {
                return Err(NoAnswer::Malformed("the stream ended with no answer"));
            }
            b"[DONE]" => return Ok(Frame::Done(self.verdict())),
            json => read_object(json)
                .map_err(|_| NoAnswer::Malformed("a frame of the stream is not a chat chunk"))?,
        };
        if has_value(chunk.error) || is_word(chunk.object, "error") {
            return Err(provider_error(&data));
        }
        let mut frame = Frame::KeepAlive;
        for choice in chunk.choices.unwrap_or_default() {
            let (bit, delta) =
                (1 << choice.index.unwrap_or(0).min(127), choice.delta.unwrap_or_default());
            if is_word(choice.finish_reason, "error") {
                return Err(FINISHED_IN_ERROR);
            }
            self.blocked |=
                is_word(choice.finish_reason, "content_filter") || has_value(delta.refusal);
            if has_value(choice.finish_reason) {
                self.finished |= bit;
            } else if !delta.has_content() {
                continue;
            }
            self.begun |= bit;
            frame = Frame::Content;
        }
        Ok(frame)
    }

    fn verdict(&self) -> Verdict {
        if self.blocked { Verdict::Rejected } else { Verdict::Success }
    }
}

fn provider_error(json: &[u8]) -> NoAnswer {
    NoAnswer::Error(Bytes::copy_from_slice(json.trim_ascii()))
}

impl Delta<'_> {
    fn has_content(&self) -> bool {
        let thoughts = [self.reasoning, self.reasoning_content, self.reasoning_details];
        [self.content, self.refusal, self.tool_calls, self.function_call, self.audio]
            .into_iter()
            .chain(thoughts)
            .any(has_value)
    }
}
