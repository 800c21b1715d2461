//! The call path: one agent, one request, one reply. Outermost first:
//!
//! ```text
//! last resort > deadline > next upstream > retry > breaker > bulkhead > timeouts > send
//! ```
//!
//! Dropping the future, or a live body, ends every attempt and wait; the guards settle themselves.

mod attempt;
mod cache;
mod failures;
mod feed;
mod last_resort;
mod live;
mod record;
mod request;
mod walk;

pub(crate) use cache::Cache;
pub use request::{Call, Payload};

use crate::{Agent, Error, Upstream, metrics::Outcome};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::Response;
use last_resort::LastResort;
use record::CallRecord;
use std::sync::Arc;
use walk::{Served, Walk};

pub struct Reply {
    pub attempts: u32,
    pub result: Result<(Source, Response<Body>), Error>,
}

pub enum Source {
    /// A success, or an answer that blames the payload.
    Upstream(Arc<Upstream>),
    /// The error that this upstream gave, when no other did better.
    FailedUpstream(Arc<Upstream>),
    Cache,
    Static,
}

pub enum Body {
    Whole(Bytes),
    /// An error means that the caller's connection must be broken off, so that a cut answer does not
    /// look complete.
    Live(BoxStream<'static, Result<Bytes, Error>>),
}

impl Agent {
    pub async fn call(self: &Arc<Self>, call: Call) -> Reply {
        let mut record = CallRecord::begin(self.clone());
        let deadline = self.plan.deadline.map(|limit| record.began + limit);
        let last_resort = LastResort::new(self, &call);
        let mut walk = Walk::new(self, &call, &last_resort, deadline);
        let served = walk.run().await;
        let Walk { attempts, failures, .. } = walk;
        let (outcome, result) = match served {
            Some((upstream, Served::Whole(verdict, answer))) => {
                last_resort.remember(verdict, &answer);
                (
                    Outcome::of_answer(verdict),
                    Ok((Source::Upstream(upstream.clone()), answer.map(Body::Whole))),
                )
            }
            Some((upstream, Served::Live(stream))) => {
                let answer = live::answer(*stream, record, deadline, last_resort.cache_slot());
                return Reply {
                    attempts,
                    result: Ok((Source::Upstream(upstream.clone()), answer)),
                };
            }
            None => match last_resort.answer() {
                Some((source, answer)) => {
                    (Outcome::Fallback, Ok((source, answer.map(Body::Whole))))
                }
                None => match failures.into_reply() {
                    Ok((upstream, error)) => (
                        Outcome::UpstreamError,
                        Ok((Source::FailedUpstream(upstream), error.map(Body::Whole))),
                    ),
                    Err(error) => (Outcome::Error(error.code), Err(error)),
                },
            },
        };
        record.outcome = outcome;
        Reply { attempts, result }
    }
}
