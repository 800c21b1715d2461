//! What an upstream has been doing lately: for the person on call, and for telling a hung upstream
//! from an impatient caller.

use crate::trace::Context;
use fuseboard_core::{
    Policy,
    breaker::{Cause, Change, State},
};
use parking_lot::Mutex;
use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};
use tokio::time::Instant;

#[derive(Debug)]
pub struct Health {
    pub state: State,
    /// Why the breaker last opened, while it is not closed.
    pub why: Option<String>,
    /// The time since it was last closed, while it is not.
    pub not_closed_for: Option<Duration>,
    pub next_probe_in: Option<Duration>,
    pub throttled_for: Option<Duration>,
    pub last_error: Option<String>,
    pub last_error_age: Option<Duration>,
    pub in_flight: usize,
    pub waiting: usize,
}

#[derive(Default)]
pub(crate) struct History {
    trouble: Mutex<Trouble>,
    /// A moving average of the time to an answer or its first content. Zero until there is one.
    usual_micros: AtomicU64,
}

#[derive(Clone, Default)]
struct Trouble {
    last_error: Option<String>,
    last_error_at: Option<Instant>,
    last_error_trace: Option<Context>,
    why: Option<Cause>,
    since: Option<Instant>,
    closed_at: Option<Instant>,
}

impl History {
    pub(crate) fn answered(&self, took: Duration) {
        let took = u64::try_from(took.as_micros()).unwrap_or(u64::MAX).max(1);
        // An update lost to a race only leaves one answer out of the average.
        let usual = self.usual_micros.load(Relaxed);
        self.usual_micros
            .store(if usual == 0 { took } else { usual - usual / 8 + took / 8 }, Relaxed);
    }

    pub(super) fn set_usual(&self, took: Duration) {
        self.usual_micros.store(0, Relaxed);
        self.answered(took);
    }

    /// Whether an attempt that was given up after this much silence counts as a timeout.
    pub(crate) fn looks_hung(&self, silence: Duration) -> bool {
        silence > Duration::from_secs(1)
            && silence / 10 >= Duration::from_micros(self.usual_micros.load(Relaxed))
    }

    pub(crate) fn failed(&self, error: String, trace: Option<Context>) {
        let mut trouble = self.trouble.lock();
        trouble.last_error_trace = trace;
        (trouble.last_error, trouble.last_error_at) = (Some(error), Some(Instant::now()));
    }

    /// On another board of the fleet.
    pub(crate) fn failed_elsewhere(&self, error: &str, at: Instant) {
        let mut trouble = self.trouble.lock();
        if trouble.last_error_at < Some(at) && trouble.last_error.as_deref() != Some(error) {
            (trouble.last_error, trouble.last_error_trace) = (Some(error.into()), None);
        }
        trouble.last_error_at = trouble.last_error_at.max(Some(at));
    }

    pub(crate) fn last_error(&self) -> Option<(Instant, String)> {
        let trouble = self.trouble.lock();
        trouble.last_error_at.zip(trouble.last_error.clone())
    }

    /// When the breaker last closed again.
    pub(crate) fn closed_at(&self) -> Option<Instant> {
        self.trouble.lock().closed_at
    }

    pub(super) fn breaker_changed(&self, upstream: &str, change: &Change) {
        let Change { to, cause, .. } = *change;
        let mut trouble = self.trouble.lock();
        if to == State::Closed {
            (trouble.why, trouble.since, trouble.closed_at) = (None, None, Some(change.at.into()));
        } else if to.is_open() {
            trouble.why = Some(cause);
            trouble.since.get_or_insert(change.at.into());
        }
        let about_errors = to == State::Open && !matches!(cause, Cause::SlowRate { .. });
        let last_error = trouble.last_error.clone().filter(|_| about_errors);
        let trace_id = trouble.last_error_trace.filter(|_| about_errors).map(Context::trace_id);
        drop(trouble);
        if to.is_open() {
            tracing::warn!(upstream, last_error, trace_id, "breaker {to}: {cause}");
        } else {
            tracing::info!(upstream, "breaker {to}: {cause}");
        }
    }

    pub(super) fn health(&self, policy: &Policy) -> Health {
        let state = policy.breaker().state();
        let pause = policy.breaker().check().err().filter(|refused| refused.state == State::Open);
        let Trouble { last_error, last_error_at, why, since, .. } = self.trouble.lock().clone();
        Health {
            state,
            why: why.map(|cause| cause.to_string()),
            not_closed_for: since.map(|since| since.elapsed()),
            next_probe_in: pause.map(|refused| refused.retry_after),
            throttled_for: policy.throttled_for(),
            last_error,
            last_error_age: last_error_at.map(|at| at.elapsed()),
            in_flight: policy.in_flight(),
            waiting: policy.waiting(),
        }
    }
}
