//! The metrics. Every label comes from the config or from a fixed list, and each series is looked
//! up once, not per call.

use crate::{
    Code,
    pipeline::{Overview, Shown},
};
use fuseboard_core::{Verdict, breaker::State};
use fuseboard_llm::Usage;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};
use std::{sync::OnceLock, time::Duration};

/// From a refusal in a millisecond to a long answer from a model.
const SECONDS: &[f64] =
    &[0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Success,
    Rejected,
    Fallback,
    UpstreamError,
    Error(Code),
    Cancelled,
}

impl Outcome {
    const ALL: [Self; 10] = [
        Self::Success,
        Self::Rejected,
        Self::Fallback,
        Self::UpstreamError,
        Self::Error(Code::CircuitOpen),
        Self::Error(Code::Overloaded),
        Self::Error(Code::Timeout),
        Self::Error(Code::Unreachable),
        Self::Error(Code::StoreUnavailable),
        Self::Cancelled,
    ];

    pub(crate) fn of_answer(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Success => Self::Success,
            Verdict::Rejected => Self::Rejected,
            _ => Self::UpstreamError,
        }
    }

    pub(crate) fn of_error(code: Code) -> Self {
        if code == Code::BadRequest { Self::Rejected } else { Self::Error(code) }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Rejected => "rejected",
            Self::Fallback => "fallback",
            Self::UpstreamError => "upstream_error",
            Self::Error(code) => code.as_str(),
            Self::Cancelled => "cancelled",
        }
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    breaker_state: IntGaugeVec,
    calls: IntCounterVec,
    call_duration: HistogramVec,
    attempts: IntCounterVec,
    tokens: IntCounterVec,
    token_details: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let breaker_state =
            Opts::new("fuseboard_breaker_state", "1 for a breaker's current state, else 0.");
        let calls = Opts::new("fuseboard_calls_total", "Calls to an agent, by how they ended.");
        let duration = HistogramOpts::new(
            "fuseboard_call_duration_seconds",
            "Whole calls: every attempt and wait.",
        );
        let attempts =
            Opts::new("fuseboard_attempts_total", "Attempts at an upstream, by their verdict.");
        let tokens = Opts::new("fuseboard_tokens_total", "Tokens, as upstreams reported them.");
        let token_details = Opts::new(
            "fuseboard_token_details_total",
            "The cached and reasoning tokens among those of fuseboard_tokens_total.",
        );
        let metrics = Self {
            registry: Registry::new(),
            breaker_state: IntGaugeVec::new(breaker_state, &["upstream", "state"])?,
            calls: IntCounterVec::new(calls, &["agent", "outcome"])?,
            call_duration: HistogramVec::new(
                duration.buckets(SECONDS.into()),
                &["agent", "outcome"],
            )?,
            attempts: IntCounterVec::new(attempts, &["upstream", "verdict"])?,
            tokens: IntCounterVec::new(tokens, &["agent", "upstream", "kind"])?,
            token_details: IntCounterVec::new(token_details, &["agent", "upstream", "kind"])?,
        };
        metrics.registry.register(Box::new(metrics.breaker_state.clone()))?;
        metrics.registry.register(Box::new(metrics.calls.clone()))?;
        metrics.registry.register(Box::new(metrics.call_duration.clone()))?;
        metrics.registry.register(Box::new(metrics.attempts.clone()))?;
        metrics.registry.register(Box::new(metrics.tokens.clone()))?;
        metrics.registry.register(Box::new(metrics.token_details.clone()))?;
        Ok(metrics)
    }

    /// Counters start at zero, so that `increase()` sees the first failure.
    pub(crate) fn of_agent(&self, agent: &str) -> AgentMetrics {
        let series = |outcome: Outcome| {
            (outcome, self.calls.with_label_values(&[agent, outcome.as_str()]), OnceLock::new())
        };
        AgentMetrics {
            by_outcome: Outcome::ALL.map(series),
            call_duration: self.call_duration.clone(),
        }
    }

    pub(crate) fn of_upstream(&self, upstream: &str) -> UpstreamMetrics {
        let series = |verdict: Option<Verdict>| {
            (
                verdict,
                self.attempts
                    .with_label_values(&[upstream, verdict.map_or("cancelled", Verdict::as_str)]),
            )
        };
        UpstreamMetrics(Verdict::ALL.iter().copied().map(Some).chain([None]).map(series).collect())
    }

    pub(crate) fn of_model(&self, agent: &str, upstream: &str) -> TokenMetrics {
        let series =
            |metric: &IntCounterVec, kind| metric.with_label_values(&[agent, upstream, kind]);
        TokenMetrics([
            series(&self.tokens, "input"),
            series(&self.tokens, "output"),
            series(&self.token_details, "cache_read"),
            series(&self.token_details, "cache_write"),
            series(&self.token_details, "reasoning"),
        ])
    }

    pub(crate) fn render<'a>(
        &self,
        breakers: impl Iterator<Item = (&'a str, State)>,
    ) -> prometheus::Result<String> {
        for (upstream, current) in breakers {
            for &state in State::ALL {
                self.breaker_state
                    .with_label_values(&[upstream, state.as_str()])
                    .set((state == current).into());
            }
        }
        TextEncoder.encode_to_string(&self.registry.gather())
    }
}

/// Made anew for each scrape, so that a stage that is gone leaves no series behind.
pub(crate) fn render_events(
    pipelines: &[Overview],
    store_is_up: bool,
) -> prometheus::Result<String> {
    let events = Opts::new("fuseboard_events", "The events that are kept, by stage and state.");
    let oldest = Opts::new(
        "fuseboard_oldest_event_age_seconds",
        "The age of the oldest unfinished event, or 0.",
    );
    let (events, oldest) = (
        GaugeVec::new(events, &["pipeline", "stage", "state"])?,
        GaugeVec::new(oldest, &["pipeline"])?,
    );
    for pipeline in pipelines {
        oldest.with_label_values(&[&pipeline.name]).set(pipeline.oldest.as_secs_f64());
        for stage in &pipeline.stages {
            for (state, count) in Shown::ALL.into_iter().zip(stage.events) {
                events
                    .with_label_values(&[&pipeline.name, &stage.name, state.as_str()])
                    .set(count as f64);
            }
        }
    }
    let store = IntGauge::new(
        "fuseboard_store_up",
        "0 if the store cannot be read or its latest write failed, else 1.",
    )?;
    store.set(store_is_up.into());
    let registry = Registry::new();
    registry.register(Box::new(store))?;
    registry.register(Box::new(events))?;
    registry.register(Box::new(oldest))?;
    TextEncoder.encode_to_string(&registry.gather())
}

pub(crate) struct AgentMetrics {
    /// A histogram is 18 series, so it appears only once it has a value.
    by_outcome: [(Outcome, IntCounter, OnceLock<Histogram>); Outcome::ALL.len()],
    call_duration: HistogramVec,
}

impl AgentMetrics {
    pub(crate) fn count(&self, agent: &str, outcome: Outcome, took: Duration) {
        if let Some((_, calls, duration)) =
            self.by_outcome.iter().find(|series| series.0 == outcome)
        {
            calls.inc();
            let duration = duration
                .get_or_init(|| self.call_duration.with_label_values(&[agent, outcome.as_str()]));
            duration.observe(took.as_secs_f64());
        }
    }
}

/// Attempts by verdict. `None` is an attempt that was cancelled before it had one.
pub(crate) struct UpstreamMetrics(Vec<(Option<Verdict>, IntCounter)>);

impl UpstreamMetrics {
    pub(crate) fn count(&self, verdict: Option<Verdict>) {
        if let Some((_, attempts)) = self.0.iter().find(|series| series.0 == verdict) {
            attempts.inc();
        }
    }
}

/// Of one agent at one upstream.
pub(crate) struct TokenMetrics([IntCounter; 5]);

impl TokenMetrics {
    pub(crate) fn count(&self, usage: Usage) {
        let Usage { input, output, cache_read, cache_write, reasoning } = usage;
        let counts = self.0.iter().zip([input, output, cache_read, cache_write, reasoning]);
        counts.filter(|count| count.1 > 0).for_each(|(series, tokens)| series.inc_by(tokens));
    }
}
