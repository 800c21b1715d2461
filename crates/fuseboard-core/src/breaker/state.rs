//! What goes into a breaker and what comes out.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// Whether a breaker lets calls through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Calls go through, and their results are counted.
    Closed,
    /// Calls are refused until the pause is over.
    Open,
    /// A few calls go through as probes.
    HalfOpen,
    /// Calls are refused until someone resets the breaker.
    ForcedOpen,
}

impl State {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Closed, Self::Open, Self::HalfOpen, Self::ForcedOpen];

    /// The name in snake case, as in metrics.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
            Self::ForcedOpen => "forced_open",
        }
    }

    /// Whether every call is refused.
    pub const fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::ForcedOpen)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a call says about the upstream's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It is well.
    Success,
    /// It is not.
    Failure,
    /// Nothing: the call was cancelled, or its payload was at fault.
    Neutral,
}

/// The breaker did not admit a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the breaker is {state}")]
#[non_exhaustive]
pub struct Refused {
    /// [`State::HalfOpen`] means that every probe is taken.
    pub state: State,
    /// When to ask again: the rest of the pause, a whole pause if forced open, zero if half-open.
    pub retry_after: Duration,
}

/// A change of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
    /// Why.
    pub cause: Cause,
    /// When it took effect. A change that time alone brings is reported at the breaker's next use.
    pub at: Instant,
}

/// Why a breaker changed its state. It displays as a phrase for a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The rule [`Config::consecutive_failures`](super::Config::consecutive_failures).
    #[non_exhaustive]
    ConsecutiveFailures {
        /// The length of the streak.
        failures: u64,
    },
    /// The rule [`Config::failure_rate`](super::Config::failure_rate).
    #[non_exhaustive]
    FailureRate {
        /// Failures in the window.
        failures: u64,
        /// Calls in the window.
        calls: u64,
    },
    /// The rule [`Config::slow_call`](super::Config::slow_call).
    #[non_exhaustive]
    SlowRate {
        /// Slow calls in the window, or among the probes.
        slow: u64,
        /// Calls in the window, or probes.
        calls: u64,
    },
    /// The breaker had been open for [`Config::open_for`](super::Config::open_for).
    PauseOver,
    /// A probe failed.
    ProbeFailed,
    /// A probe outlasted [`Config::probe_timeout`](super::Config::probe_timeout).
    ProbeTimedOut,
    /// Every probe succeeded.
    ProbesSucceeded,
    /// Someone tripped, forced or reset it.
    Manual,
    /// A shared breaker took its fleet's state, after a time out of touch.
    Fleet,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConsecutiveFailures { failures: 1 } => f.write_str("a call failed"),
            Self::ConsecutiveFailures { failures } => write!(f, "{failures} failures in a row"),
            Self::FailureRate { failures, calls } => {
                write!(f, "{failures} of {calls} calls failed")
            }
            Self::SlowRate { slow, calls } => write!(f, "{slow} of {calls} calls were slow"),
            Self::PauseOver => f.write_str("the pause is over"),
            Self::ProbeFailed => f.write_str("a probe failed"),
            Self::ProbeTimedOut => f.write_str("a probe never ended"),
            Self::ProbesSucceeded => f.write_str("every probe succeeded"),
            Self::Manual => f.write_str("a person asked"),
            Self::Fleet => f.write_str("the rest of the fleet has it so"),
        }
    }
}
