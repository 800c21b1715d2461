//! A shared breaker's side of each exchange with its fleet.

use super::{Breaker, Refused, Report, State, View, copy::Journal, shared::Locked};
use crate::fleet::POLL;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{Notify, oneshot};

const PROBE_WAIT: Duration = Duration::from_millis(50);

pub(super) struct Member {
    /// Calls for an exchange now.
    pub(super) bell: Arc<Notify>,
    /// Another member has changed something.
    is_stale: bool,
    /// Would-be probes, each waiting to hear whether the fleet has a slot for it.
    askers: Vec<oneshot::Sender<bool>>,
    /// When the latest exchange ended and how long it took, unless it failed.
    answered: Option<(Instant, Duration)>,
}

/// A report on its way. Dropped without an answer, it leaves the breaker to run by itself.
pub(crate) struct Sent<'a> {
    breaker: &'a Breaker,
    pub(crate) report: Report,
    at: Instant,
    askers: Vec<oneshot::Sender<bool>>,
    is_answered: bool,
}

impl Breaker {
    pub(crate) fn share(&self, bell: Arc<Notify>) {
        self.with_all(|Locked { machine, member, .. }, _| {
            if member.as_ref().is_some_and(|member| Arc::ptr_eq(&member.bell, &bell)) {
                return;
            }
            machine.journal = Some(Box::<Journal>::default());
            *member = Some(Member { bell, is_stale: false, askers: Vec::new(), answered: None });
        });
    }

    pub(crate) fn look_soon(&self) {
        self.with_all(|locked, _| {
            if let Some(member) = &mut locked.member {
                member.is_stale = true;
                member.bell.notify_one();
            }
        });
    }

    /// `None` if there is nothing to tell or to learn, unless it is wanted `anyway`.
    pub(crate) fn report(&self, anyway: bool) -> Option<Sent<'_>> {
        self.with_all(|Locked { machine, member, .. }, at| {
            let member = member.as_mut()?;
            let mut askers = std::mem::take(&mut member.askers);
            askers.retain(|asker| !asker.is_closed());
            let is_wanted = std::mem::take(&mut member.is_stale) || anyway || !askers.is_empty();
            let report = machine.report(is_wanted, at)?;
            Some(Sent { breaker: self, report, at, askers, is_answered: false })
        })
    }

    /// Whether a probe that the copy has admitted may go.
    pub(crate) async fn confirm_probe(&self) -> bool {
        let asked = self.with_all(|locked, now| {
            let member = locked.member.as_mut()?;
            let (at, took) = member.answered?;
            let (asker, answer) = oneshot::channel();
            member.askers.retain(|asker| !asker.is_closed());
            member.askers.push(asker);
            member.bell.notify_one();
            Some((answer, took > PROBE_WAIT || now.saturating_duration_since(at) > 2 * POLL))
        });
        let Some((answer, is_far)) = asked else { return true };
        // One slow answer is no reason for an extra probe, but a Redis that is always slow must not
        // keep the breaker from closing.
        tokio::time::timeout(PROBE_WAIT, answer).await.map_or(is_far, |it| it.unwrap_or(true))
    }

    /// For a probe that may not go: the fleet's answer may have been that none is needed any more.
    pub(crate) fn check_closed(&self) -> Result<(), Refused> {
        self.check()?;
        match self.state() {
            State::Closed => Ok(()),
            state => Err(Refused { state, retry_after: Duration::ZERO }),
        }
    }
}

impl Sent<'_> {
    pub(crate) fn answered(mut self, view: View, took: Duration) {
        self.is_answered = true;
        self.breaker.with_all(|Locked { machine, member, .. }, now| {
            machine.adopt(&self.report, &view, now);
            member.iter_mut().for_each(|member| member.answered = Some((now, took)));
        });
        let running = self.report.slots.saturating_sub(self.askers.len()) as u64;
        for (place, asker) in (running..).zip(self.askers.drain(..)) {
            let _ = asker.send(place < view.granted);
        }
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.breaker.with_all(|Locked { machine, member, .. }, _| {
                machine.unanswered(&self.report, self.at);
                member.iter_mut().for_each(|member| member.answered = None);
            });
        }
    }
}
