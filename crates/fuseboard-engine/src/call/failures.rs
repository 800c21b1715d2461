//! What the caller is told when no upstream answered.

use crate::{Code, Error, Upstream, upstream::Fault};
use bytes::Bytes;
use http::Response;
use std::{sync::Arc, time::Duration};

type RealError = (Arc<Upstream>, Response<Bytes>);

#[derive(Default)]
pub(super) struct Failures {
    /// The last real error of the first upstream that gave one.
    real: Option<Box<RealError>>,
    /// One for each other upstream, in order. Only refusals have a `retry_after`.
    own: Vec<(Arc<Upstream>, Error)>,
    deadline: Option<Error>,
    /// Why each upstream that was not asked is unsuitable.
    unsuitable: Vec<String>,
}

impl Failures {
    pub(super) fn answered(&mut self, upstream: &Arc<Upstream>, error: Response<Bytes>) {
        if self.real.as_ref().is_none_or(|real| Arc::ptr_eq(&real.0, upstream)) {
            self.real = Some(Box::new((upstream.clone(), error)));
        }
    }

    pub(super) fn faulted(&mut self, upstream: &Arc<Upstream>, fault: &Fault) {
        self.own.retain(|(other, _)| !Arc::ptr_eq(other, upstream));
        self.own.push((upstream.clone(), fault.to_error(upstream.name())));
    }

    pub(super) fn unsuitable(&mut self, why: String) {
        self.unsuitable.push(why);
    }

    pub(super) fn out_of_time(&mut self, upstream: &str, deadline: Duration) {
        self.deadline = Some(deadline_error(upstream, deadline));
    }

    pub(super) fn turned_away(&mut self, upstream: &Arc<Upstream>, refusal: Error) -> Code {
        let code = refusal.code;
        self.own.push((upstream.clone(), refusal));
        code
    }

    /// Of a later upstream.
    pub(super) fn absorb(&mut self, later: Self) {
        self.real = self.real.take().or(later.real);
        self.own.extend(later.own);
        self.deadline = self.deadline.take().or(later.deadline);
        self.unsuitable.extend(later.unsuitable);
    }

    /// With no real error, the message covers every upstream. The code is the deadline's, else the
    /// first failed attempt's, else that of the refusal that will end soonest. If no upstream was
    /// suitable, it is the request that must change.
    pub(super) fn into_reply(self) -> Result<RealError, Error> {
        if let Some(real) = self.real {
            return Ok(*real);
        }
        let own = self.own.into_iter().map(|(_, error)| error);
        let errors: Vec<_> = self.deadline.into_iter().chain(own).collect();
        let messages = errors.iter().map(|error| error.message.clone()).chain(self.unsuitable);
        let message = messages.collect::<Vec<_>>().join("; ");
        let chosen = errors.into_iter().min_by_key(|error| error.retry_after);
        Err(Error { message, ..chosen.unwrap_or(Code::BadRequest.with("")) })
    }
}

pub(super) fn deadline_error(upstream: &str, deadline: Duration) -> Error {
    Code::Timeout.with(format!(
        "{upstream}: no whole answer within {} (deadline)",
        humantime::format_duration(deadline)
    ))
}
