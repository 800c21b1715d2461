use super::{KeepOff, Policy, Shared};
use crate::{
    InvalidSetting,
    breaker::{self, Breaker, Change, Listener},
    bulkhead::{self, Bulkhead},
    retry,
    setting::require,
};
use parking_lot::Mutex;
use std::{fmt, sync::Arc, time::Duration};

/// The settings of a [`Policy`].
#[must_use]
pub struct Builder {
    breaker: breaker::Config,
    retry: retry::Config,
    bulkhead: bulkhead::Config,
    timeout: Option<Duration>,
    listener: Listener,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            breaker: breaker::Config::new(),
            retry: retry::Config::new(),
            bulkhead: bulkhead::Config::new(),
            timeout: None,
            listener: Box::new(|_| {}),
        }
    }

    /// The breaker's settings, or [`breaker::Config::off`].
    pub fn breaker(self, breaker: breaker::Config) -> Self {
        Self { breaker, ..self }
    }

    /// The retries' settings, or [`retry::Config::off`].
    pub fn retry(self, retry: retry::Config) -> Self {
        Self { retry, ..self }
    }

    /// The bulkhead's settings.
    pub fn bulkhead(self, bulkhead: bulkhead::Config) -> Self {
        Self { bulkhead, ..self }
    }

    /// The limit on one attempt. Its future is dropped when the time is up.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Hears each change of the breaker's state: see [`Breaker::with_listener`].
    pub fn on_change(self, listener: impl Fn(&Change) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Policy, InvalidSetting> {
        require(self.timeout != Some(Duration::ZERO), "timeout", "longer than zero")?;
        Ok(Policy(Arc::new(Shared {
            breaker: Breaker::with_listener(self.breaker, self.listener)?,
            bulkhead: Bulkhead::new(self.bulkhead)?,
            max_delay: self.retry.max_delay,
            retries: Mutex::new(retry::Machine::new(self.retry, fastrand::u64(..))?),
            keep_off: KeepOff::default(),
            timeout: self.timeout,
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("breaker", &self.breaker)
            .field("retry", &self.retry)
            .field("bulkhead", &self.bulkhead)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
