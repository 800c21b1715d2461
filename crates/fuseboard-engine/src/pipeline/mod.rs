//! Pipelines: every move of an event is decided here, and the store only applies it.
//!
//! `intake` makes events, `scheduler` claims them and commits every write, `run` takes one through the
//! call path, `moves` says what becomes of it, and `upkeep` does what time alone brings. `report` and
//! `actions` serve people.

mod actions;
mod intake;
mod moves;
mod parking;
mod record;
mod redrive;
mod report;
mod run;
mod scheduler;
mod slots;
mod stage;
mod trail;
mod upkeep;
mod view;
mod waiters;

pub use intake::Receipt;
pub use moves::REASONS;
pub use report::{Overview, Page, Query, Shown, StageOverview};
pub use view::View;

use crate::{
    Board, Clock, Code, Error,
    alerts::Deaths,
    money::{Purse, Purses},
    plan::PipelinePlan,
};
use fuseboard_store::{Event, Millis, Queue, Store, StoreError, Switch};
use moves::News;
use parking_lot::Mutex;
use scheduler::{Request, Scheduler};
use stage::{Pipeline, Stage};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use tokio::sync::{mpsc, oneshot};
use waiters::Waiters;

/// The name of an event's first body, and of it in a join.
pub const EVENT: &str = "event";

/// Writes that may wait for the store. More hold up their callers.
const WAITING_WRITES: usize = 4096;

pub(crate) fn body_of_stage(stage: &str) -> String {
    if stage == EVENT { EVENT.into() } else { format!("stage/{stage}") }
}

pub(crate) fn stage_of_body(name: &str) -> Option<&str> {
    name.strip_prefix("stage/")
}

pub struct Settings {
    pub pipelines: Vec<PipelinePlan>,
    pub max_backlog: u64,
    pub max_body: usize,
}

pub struct Pipelines {
    pub(crate) board: Arc<Board>,
    pub(crate) store: Arc<dyn Store>,
    pipelines: Vec<Pipeline>,
    max_backlog: i64,
    max_body: usize,
    clock: Clock,
    requests: mpsc::Sender<Request>,
    waiters: Waiters,
    purses: Arc<Purses>,
    pub(crate) deaths: Mutex<Deaths>,
    opened: Millis,
    store_error: Mutex<Option<StoreError>>,
}

impl Pipelines {
    /// Restores what people had set. Events move only while the future is polled; dropping it is a crash.
    pub async fn open(
        board: Arc<Board>,
        store: Arc<dyn Store>,
        Settings { pipelines, max_backlog, max_body }: Settings,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + Send + use<>), StoreError> {
        let (requests, inbox) = mpsc::channel(WAITING_WRITES);
        let pipelines = pipelines.into_iter().map(|plan| Pipeline::new(plan, &board)).collect();
        let (max_backlog, waiters) =
            (max_backlog.try_into().unwrap_or(i64::MAX), Waiters::default());
        let clock = board.clock;
        let this = Arc::new(Self {
            board,
            store,
            pipelines,
            max_backlog,
            max_body,
            clock,
            requests,
            waiters,
            purses: Arc::default(),
            deaths: Mutex::default(),
            opened: clock.now(),
            store_error: Mutex::default(),
        });
        for name in this.names() {
            REASONS.iter().for_each(|reason| _ = this.board.metrics.dead_letters(name, reason));
        }
        for switch in this.store.switches().await? {
            this.put_into_effect(&switch, true);
        }
        let working = this.clone();
        Ok((this, async move {
            tokio::join!(Scheduler::new(working.clone(), inbox).run(), working.keep_up());
        }))
    }

    /// Starts no more runs, ends every `wait`, and resolves once the runs in flight are stored.
    pub async fn drain(&self) {
        self.waiters.release_all();
        let (reply, drained) = oneshot::channel();
        if self.requests.send(Request::Drain(reply)).await.is_ok() {
            let _ = drained.await;
        }
    }

    /// Why the latest write failed, if it did.
    pub fn store_error(&self) -> Option<StoreError> {
        self.store_error.lock().clone()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pipelines.iter().map(|pipeline| pipeline.plan.name.as_str())
    }

    /// For a call that an agent makes on an event's behalf. An id that names no event is ignored.
    pub(crate) async fn purse_of(&self, id: &str) -> Option<Arc<Purse>> {
        if let Some(purse) = self.purses.find(id) {
            return Some(purse);
        }
        let event = self.store.event(id).await.ok()??;
        Some(
            self.purses
                .open(&event, self.pipeline(&event.queue.pipeline).and_then(|it| it.plan.max_cost)),
        )
    }

    fn tell(&self, event: &Event, News { phases, has_died }: News) {
        phases.into_iter().for_each(|phase| self.export(event, phase));
        if let Some(reason) = event.reason.as_deref().filter(|_| has_died) {
            self.board.metrics.dead_letters(&event.queue.pipeline, reason).inc();
            self.deaths.lock().count(event, reason);
        }
    }

    fn pipeline(&self, name: &str) -> Option<&Pipeline> {
        self.pipelines.iter().find(|pipeline| pipeline.plan.name == name)
    }

    fn stage(&self, queue: &Queue) -> Option<(&Pipeline, &Stage)> {
        let pipeline = self.pipeline(&queue.pipeline)?;
        Some((pipeline, pipeline.stages.iter().find(|stage| stage.queue == *queue)?))
    }

    fn put_into_effect(&self, switch: &Switch, on: bool) {
        match switch {
            Switch::Paused(name) => {
                if self
                    .pipeline(name)
                    .is_some_and(|pipeline| pipeline.paused.swap(on, Relaxed) != on)
                {
                    tracing::info!(
                        pipeline = name,
                        "pipeline {}: a person asked",
                        if on { "paused" } else { "resumed" }
                    );
                }
            }
            Switch::ForcedOpen(name) => {
                self.board
                    .upstreams()
                    .iter()
                    .filter(|it| it.name() == name)
                    .for_each(|it| it.set_forced_open(on));
            }
        }
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<Result<T, StoreError>>) -> Request,
    ) -> Result<T, Error> {
        let (reply, replied) = oneshot::channel();
        // If the scheduler is gone, the request is dropped and so is its reply.
        let _ = self.requests.send(request(reply)).await;
        Ok(replied.await.map_err(|_| Code::StoreUnavailable.with("the board is stopping"))??)
    }
}
