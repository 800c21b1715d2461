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
mod trial;
mod walk;

pub(crate) use cache::Cache;
pub use request::{Call, Payload};
pub(crate) use trial::{Ending, NoteRisk, Standing, Standings, Tried};

use crate::{Agent, Clock, Code, Error, Upstream, metrics::Outcome, pipeline::Pipelines};
use bytes::Bytes;
use fuseboard_core::Verdict;
use futures_util::stream::BoxStream;
use http::Response;
use last_resort::LastResort;
use record::CallRecord;
use std::sync::Arc;
use trial::Trial;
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
    Queue,
    /// Of a count of tokens.
    Estimate,
}

pub enum Body {
    Whole(Bytes),
    /// An error means that the caller's connection must be broken off, so that a cut answer does not
    /// look complete.
    Live(BoxStream<'static, Result<Bytes, Error>>),
}

impl Agent {
    /// A call from a caller who waits for its answer.
    pub async fn call(self: &Arc<Self>, call: Call, pipelines: &Pipelines) -> Reply {
        let mut record = CallRecord::begin(self.clone());
        let deadline = self.plan.deadline.map(|limit| record.began + limit);
        let last_resort = LastResort::new(self, &call);
        let mut walk = Walk::new(self, &call, &last_resort, deadline);
        let served = walk.run().await;
        let Walk { attempts, failures, in_doubt, worth_waiting, .. } = walk;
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
                None if worth_waiting && !in_doubt && self.may_queue(&call) => {
                    match Box::pin(pipelines.accept_call(self.name(), &call)).await {
                        Ok(receipt) => (
                            Outcome::Fallback,
                            Ok((Source::Queue, receipt.response().map(Body::Whole))),
                        ),
                        Err(error) => (Outcome::Error(error.code), Err(error)),
                    }
                }
                None => match failures.into_reply() {
                    Ok((upstream, error)) => (
                        Outcome::UpstreamError,
                        Ok((Source::FailedUpstream(upstream), error.map(Body::Whole))),
                    ),
                    Err(error) => (Outcome::of_error(error.code), Err(error)),
                },
            },
        };
        record.outcome = outcome;
        Reply { attempts, result }
    }

    /// One run of an event. It has no last resort, and ends where a call would wait.
    pub(crate) async fn run(
        self: &Arc<Self>,
        call: Call,
        standings: &mut Standings,
        clock: Clock,
        note_risk: NoteRisk<'_>,
    ) -> (Ending, Vec<Tried>) {
        let mut trial = Trial::new(std::mem::take(standings), clock, note_risk);
        let (began, last_resort) = (tokio::time::Instant::now(), LastResort::none(self, &call));
        let mut walk =
            Walk::new(self, &call, &last_resort, self.plan.deadline.map(|limit| began + limit));
        walk.trial = Some(&mut trial);
        let (served, in_doubt) = (walk.run().await.map(|(_, served)| served), walk.in_doubt);
        let (ending, tried) = trial.conclude(self, served, in_doubt, standings);
        if let Some(last) = tried.last() {
            let outcome = match (last.verdict, last.status) {
                (verdict, Some(_)) => Outcome::of_answer(verdict),
                (Verdict::Unsuitable, None) => Outcome::Rejected,
                (Verdict::Timeout, None) => Outcome::Error(Code::Timeout),
                (_, None) => Outcome::Error(Code::Unreachable),
            };
            self.metrics.count(self.name(), outcome, began.elapsed());
        }
        (ending, tried)
    }
}
