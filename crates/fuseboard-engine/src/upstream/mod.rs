//! One thing that can fail, with its policy and its connections.

mod early_answer;
mod fault;
mod health;
mod judge;
mod network;
mod pool;
mod signs;
mod target;

pub(crate) use fault::Fault;
pub use health::Health;
pub(crate) use judge::Judged;
pub(crate) use network::{Dial, Network};
pub(crate) use pool::AnswerBody;
#[cfg(test)]
pub(crate) use pool::Connection;

use crate::{
    StartError,
    metrics::UpstreamMetrics,
    money::Pricing,
    plan::{Api, UpstreamPlan},
    trace::Context,
};
use fuseboard_core::{
    Judgement, Policy, Verdict,
    breaker::{Breaker, Outcome},
};
use fuseboard_llm::{Memory, Model};
use health::History;
use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pool::Pool;
use signs::Signs;
use std::{fmt::Display, sync::Arc, time::Duration};
use target::Target;
use tokio::time::Instant;

pub struct Upstream {
    pub(crate) plan: UpstreamPlan,
    pub(crate) max_body: usize,
    pub(crate) policy: Policy,
    pub(crate) pool: Pool,
    pub(crate) target: Target,
    /// `None` for a service.
    pub(crate) model: Option<Model>,
    pub(crate) pricing: Option<Pricing>,
    pub(crate) history: Arc<History>,
    pub(crate) signs: Signs,
    pub(crate) metrics: UpstreamMetrics,
    name_header: HeaderValue,
}

impl Upstream {
    pub(crate) fn new(
        plan: UpstreamPlan,
        max_body: usize,
        dial: Dial,
        metrics: UpstreamMetrics,
        memory: &Arc<Memory>,
    ) -> Result<Self, StartError> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let history = Arc::new(History::default());
        let (name, listener) = (plan.name.clone(), history.clone());
        // The attempt's own timeout ends a probe; the breaker's limit only stands behind it.
        let probe_timeout = plan.timeouts.attempt + Duration::from_secs(1);
        let policy = Policy::builder()
            .breaker(plan.breaker.clone().probe_timeout(probe_timeout))
            .retry(plan.retry.clone())
            .bulkhead(plan.bulkhead.clone())
            .on_change(move |change| listener.breaker_changed(&name, change))
            .build()?;
        let name_header = utf8_percent_encode(&plan.name, ESCAPED)
            .to_string()
            .try_into()
            .map_err(http::Error::from)?;
        let (pool, target) = (Pool::new(dial, &plan), Target::new(&plan)?);
        let model = match plan.api {
            Api::Http | Api::None => None,
            Api::Model(provider) => {
                let (url, name) = (plan.url.clone(), plan.model.as_deref());
                Some(Model::new(provider, &plan.name, url, name, memory.clone()))
            }
        };
        Ok(Self {
            pricing: Pricing::of(&plan),
            plan,
            max_body,
            policy,
            pool,
            target,
            model,
            history,
            signs: Signs::new(),
            metrics,
            name_header,
        })
    }

    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// The name as a header's value: percent-encoded where it is not ASCII.
    pub fn name_header(&self) -> &HeaderValue {
        &self.name_header
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Of one attempt.
    pub fn timeout(&self) -> Duration {
        self.plan.timeouts.attempt
    }

    /// Keeps what an attempt showed, for people and for telling an outage from a bad payload.
    pub(crate) fn remember(
        &self,
        judgement: &Judgement,
        began: Instant,
        what: impl Display,
        trace: Option<Context>,
    ) {
        let verdict = judgement.verdict;
        if verdict == Verdict::Success {
            self.signs.served(began);
        } else if verdict == Verdict::Throttled || judgement.outcome() == Outcome::Failure {
            self.history.failed(format!("{verdict}: {what}"), trace);
        }
    }

    pub fn breaker(&self) -> &Breaker {
        self.policy.breaker()
    }

    /// A person's word: either no calls at all, or calls at once, whatever a rate limit asked.
    pub fn set_forced_open(&self, open: bool) {
        if open { self.breaker().force_open() } else { self.policy.reset() }
    }

    pub fn health(&self) -> Health {
        self.history.health(&self.policy)
    }
}
