//! Guards that count a call and an attempt however they end.

use crate::{
    Agent, Upstream,
    metrics::{Outcome, TokenMetrics},
    upstream::Fault,
};
use fuseboard_core::{Judgement, Verdict, breaker, policy::Attempt};
use fuseboard_llm::Usage;
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::time::Instant;

pub(super) struct CallRecord {
    pub(super) agent: Arc<Agent>,
    pub(super) began: Instant,
    pub(super) outcome: Outcome,
}

impl CallRecord {
    pub(super) fn begin(agent: Arc<Agent>) -> Self {
        Self { agent, began: Instant::now(), outcome: Outcome::Cancelled }
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let (agent, took) = (self.agent.name(), self.began.elapsed());
        self.agent.metrics.count(agent, self.outcome, took);
        tracing::debug!(agent, outcome = self.outcome.as_str(), ?took, "call");
    }
}

pub(super) struct AttemptRecord {
    pub(super) upstream: Arc<Upstream>,
    pub(super) began: Instant,
    pub(super) sent: bool,
    pub(super) is_event: bool,
    /// If set, a longer attempt that is cut short is a timeout, however the upstream's others went.
    pub(super) fair_chance: Option<Duration>,
    /// A count of tokens can succeed while the model is down.
    pub(super) only_counts: bool,
    /// What the upstream has reported so far, and where that is counted.
    pub(super) usage: Option<Usage>,
    pub(super) tokens: Option<Arc<TokenMetrics>>,
    has_content: bool,
    attempt: Option<Attempt>,
}

impl AttemptRecord {
    pub(super) fn begin(upstream: Arc<Upstream>, attempt: Attempt) -> Self {
        Self {
            upstream,
            began: Instant::now(),
            sent: false,
            is_event: false,
            fair_chance: None,
            only_counts: false,
            usage: None,
            tokens: None,
            has_content: false,
            attempt: Some(attempt),
        }
    }

    pub(super) fn content_arrived(&mut self) {
        if !std::mem::replace(&mut self.has_content, true) {
            self.upstream.history.answered(self.began.elapsed());
            self.attempt.iter_mut().for_each(Attempt::first_content);
        }
    }

    /// `what` goes to the log and the admin API, so it holds none of the upstream's own words.
    pub(super) fn settle(&mut self, judgement: &Judgement, what: impl Display) {
        let Some(attempt) = self.attempt.take() else { return };
        let (upstream, verdict) = (&self.upstream, judgement.verdict);
        upstream.metrics.count(Some(verdict));
        tracing::debug!(upstream = upstream.name(), %verdict, "attempt: {what}");
        if verdict == Verdict::Success && self.only_counts {
            return;
        } else if verdict == Verdict::Success && !self.has_content {
            upstream.history.answered(self.began.elapsed());
        } else if verdict == Verdict::Throttled || judgement.outcome() == breaker::Outcome::Failure
        {
            upstream.history.failed(format!("{verdict}: {what}"));
        }
        if verdict == Verdict::Success {
            upstream.signs.served(self.began);
        }
        // Payloads that hang all time out together, after the good ones sent with them are done. That
        // looks like a run of failures, but a later call that succeeded shows that it was no outage.
        let overtaken =
            verdict == Verdict::Timeout && judgement.sent && upstream.signs.overtook(self.began);
        if !(self.is_event && overtaken) {
            attempt.settle(judgement);
        }
    }
}

impl Drop for AttemptRecord {
    fn drop(&mut self) {
        if let Some((tokens, usage)) = self.tokens.as_ref().zip(self.usage) {
            tokens.count(usage);
        }
        if self.attempt.is_none() {
            return;
        }
        // Callers that give up before the timeout must not hide a hung upstream.
        let ran = self.began.elapsed();
        if self
            .fair_chance
            .map_or(!self.has_content && self.upstream.history.looks_hung(ran), |fair| ran >= fair)
        {
            self.settle(&Fault::Abandoned.judgement(self.sent), Fault::Abandoned);
        } else {
            self.upstream.metrics.count(None);
        }
    }
}
