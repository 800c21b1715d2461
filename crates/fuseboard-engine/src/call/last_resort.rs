//! What answers a call when no upstream does: the cache, then the static answer. The queue
//! comes after both.

use super::{Call, Payload, Source, cache};
use crate::{Agent, plan::Static};
use bytes::Bytes;
use fuseboard_core::Verdict;
use fuseboard_llm::openai::write::FixedText;
use http::{HeaderValue, Response, header};
use std::time::UNIX_EPOCH;
use uuid::Uuid;

pub(super) struct LastResort<'a> {
    agent: &'a Agent,
    call: &'a Call,
    cache: Option<cache::Slot<'a>>,
}

impl<'a> LastResort<'a> {
    pub(super) fn new(agent: &'a Agent, call: &'a Call) -> Self {
        Self {
            agent,
            call,
            cache: agent.plan.cache.map(|max_age| cache::Slot::new(agent.name(), call, max_age)),
        }
    }

    /// For an event, which waits rather than take a stand-in for an answer.
    pub(super) fn none(agent: &'a Agent, call: &'a Call) -> Self {
        Self { agent, call, cache: None }
    }

    pub(super) fn cache_slot(&self) -> Option<cache::Slot<'a>> {
        self.cache
    }

    pub(super) fn remember(&self, verdict: Verdict, answer: &Response<Bytes>) {
        let slot = self.cache.filter(|_| verdict == Verdict::Success);
        if let Some(entry) = slot.and_then(|slot| slot.entry(answer.status(), answer.headers())) {
            self.agent.cache.store(entry, answer.body());
        }
    }

    pub(super) fn has_answer(&self) -> bool {
        self.agent.plan.fixed.is_some()
            || self.cached().is_some()
            || self.agent.may_queue(self.call)
    }

    pub(super) fn answer(&self) -> Option<(Source, Response<Bytes>)> {
        let cached = self.cached().map(|answer| (Source::Cache, answer));
        cached.or_else(|| Some((Source::Static, self.fixed(self.agent.plan.fixed.as_ref()?))))
    }

    fn cached(&self) -> Option<Response<Bytes>> {
        self.agent.cache.find(self.cache.as_ref()?)
    }

    fn fixed(&self, fixed: &Static) -> Response<Bytes> {
        let text = match fixed {
            Static::Service(answer) => return answer.clone(),
            Static::Text(text) => text,
        };
        if let Payload::Prompt { .. } = self.call.payload {
            return self.agent.plan.prompting.plain_answer(Response::default(), text.clone());
        }
        let id = format!("chatcmpl-{}", Uuid::new_v4().simple());
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let fixed = FixedText { id: &id, created, model: self.agent.name(), text };
        let (content_type, body) = match &self.call.payload {
            Payload::Chat(chat) if chat.is_streamed() => ("text/event-stream", fixed.stream()),
            _ => ("application/json", fixed.completion()),
        };
        let mut answer = Response::new(body.into());
        answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        answer
    }
}
