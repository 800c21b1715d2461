//! An event's trace. Its spans are made from stored times, once the move that ends them is on disk,
//! so they go on across a restart and leave no gap.
//!
//! ```text
//! event P                  until it first ends
//!   accept P, queued S, parked S, backoff S, waited S, stage S, interrupted S
//!   dead S                 until it is replayed or discarded
//!   replay P               until it ends again, with children of the same kinds
//! ```

use super::{Pipelines, record::Record};
use crate::{
    clock::time,
    headers::TRACEPARENT,
    trace::{Context, Span},
};
use fuseboard_store::{Event, Millis, Queue, State};
use serde::{Deserialize, Serialize};

/// Stored with the event.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Trail {
    /// Of its present `event` or `replay`, with its parent and start.
    pub(super) span: Context,
    pub(super) parent: Option<Context>,
    pub(super) began: Millis,
    pub(super) is_replay: bool,
    /// Its time is accounted for up to here.
    pub(super) mark: Millis,
}

/// A stretch of an event's time, from its trail's mark.
#[derive(Clone)]
pub(super) struct Phase {
    trail: Trail,
    stage: String,
    until: Millis,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Waited {
        due: Millis,
    },
    Interrupted,
    Dead,
    /// From when it began.
    Ended,
}

impl Trail {
    pub(super) fn new(span: Context, parent: Option<Context>, now: Millis) -> Self {
        Self { span, parent, began: now, is_replay: false, mark: now }
    }

    /// An event of format 1 has none. Its stages were sent its sender's trace, or one made from its id.
    pub(super) fn of(event: &Event, record: &Record) -> Self {
        record.trace.unwrap_or_else(|| {
            let sent = record.headers.iter().find(|header| header.0 == TRACEPARENT.as_str());
            let parent = sent.and_then(|header| Context::parse(&header.1));
            let own = || Context::root(u128::from_str_radix(&event.id, 16).unwrap_or(1));
            let mark = record.history.last().map_or(event.since, |entry| entry.at);
            Self { mark, ..Self::new(parent.map_or_else(own, Context::child), parent, event.since) }
        })
    }

    pub(super) fn advance(&mut self, kind: Kind, stage: &str, until: Millis) -> Phase {
        let phase = Phase { trail: *self, stage: stage.into(), until, kind };
        self.mark = until;
        phase
    }

    pub(super) fn replayed(self, now: Millis) -> Self {
        Self { is_replay: true, ..Self::new(self.span.child(), Some(self.span), now) }
    }
}

pub(super) fn label(span: &mut Span, event: &Event, stage: &str) {
    span.set_text("fuseboard.event.id", &event.id);
    span.set_text("fuseboard.pipeline", &event.queue.pipeline);
    span.set_text("fuseboard.stage", stage);
}

impl Pipelines {
    /// `event` is as the move left it.
    pub(super) fn export(&self, event: &Event, Phase { trail, stage, until, kind }: Phase) {
        let tracer = &self.tracer;
        if !tracer.records(trail.span) {
            return;
        }
        let stretches = match kind {
            Kind::Ended => return tracer.export(whole(event, trail), time(until)),
            Kind::Interrupted => vec![("interrupted", until)],
            Kind::Dead => vec![("dead", until)],
            Kind::Waited { due } => self.causes(event, &stage, trail.mark..until, due),
        };
        let mut start = trail.mark;
        for (cause, end) in stretches {
            let mut span = Span::under(trail.span, format!("{cause} {stage}"), time(start));
            label(&mut span, event, &stage);
            tracer.export(span, time(end));
            start = end;
        }
    }

    /// Why an event waited, each cause with its end.
    fn causes(
        &self,
        event: &Event,
        stage: &str,
        wait: std::ops::Range<Millis>,
        due: Millis,
    ) -> Vec<(&'static str, Millis)> {
        let queue = Queue { pipeline: event.queue.pipeline.clone(), stage: stage.into() };
        let parkings = self.stage(&queue).map(|(_, it)| it.parking.spells()).unwrap_or_default();
        let turns = parkings.iter().flat_map(|it| [it.start, it.end]).chain([due, self.opened]);
        let mut ends: Vec<_> =
            turns.filter(|at| wait.start < *at && *at < wait.end).chain([wait.end]).collect();
        ends.sort_unstable();
        let cause = |at| {
            if wait.is_empty() && wait.start >= self.opened {
                "queued"
            } else if at < self.opened {
                "waited"
            } else if parkings.iter().any(|it| it.contains(&at)) {
                "parked"
            } else if at < due {
                "backoff"
            } else {
                "queued"
            }
        };
        let mut causes: Vec<_> = ends.into_iter().rev().map(|end| (cause(end - 1), end)).collect();
        causes.dedup_by_key(|it| it.0);
        causes.reverse();
        causes
    }
}

fn whole(event: &Event, trail: Trail) -> Span {
    let name =
        format!("{} {}", if trail.is_replay { "replay" } else { "event" }, event.queue.pipeline);
    let mut span = Span::new(trail.span, trail.parent.map(|it| it.span), name, time(trail.began));
    label(&mut span, event, &event.queue.stage);
    span.set_cost(event.cost);
    match event.state {
        State::Dead => {
            span.fail(event.reason.as_deref().unwrap_or_default(), "a dead letter".into())
        }
        State::Discarded => span.set("fuseboard.discarded", true),
        _ => {}
    }
    span
}
