//! The moves that nobody asks for: after a crash, after a change of config, and as time passes.

use super::{
    Pipelines,
    moves::{Moved, Moving, Reason, WAITING},
    redrive::Schedule,
    scheduler::Request,
    stage::Pipeline,
};
use crate::{Error, clock::millis, plan::PipelinePlan};
use fuseboard_store::{Count, Filter, Forget, Scan, State};
use std::time::Duration;

pub(super) const PAGE: usize = 256;
pub(super) const TICK: Duration = Duration::from_secs(1);

impl Moving {
    pub(super) fn expire(self, pipeline: &Pipeline) -> Moved {
        let limit = humantime::format_duration(pipeline.plan.max_age);
        self.die(Reason::Expired, Some(format!("unfinished after {limit} (max_age)")))
    }
}

impl Pipelines {
    pub(super) async fn keep_up(&self) {
        let mut schedules: Vec<_> = self.pipelines.iter().filter_map(Schedule::new).collect();
        let tick = schedules.iter().map(Schedule::every).fold(TICK, Duration::min);
        loop {
            // A stage with no work that is due would not otherwise notice when it parks.
            for pipeline in self.pipelines.iter().filter(|_| self.board.tracer.exporter.is_some()) {
                pipeline.stages.iter().for_each(|stage| _ = pipeline.gate(stage));
            }
            // The scheduler logs a store that fails, and the next tick tries again.
            if let Err(error) = self.tidy(&mut schedules).await {
                tracing::debug!("upkeep: {error}");
            }
            tokio::time::sleep(tick).await;
        }
    }

    async fn tidy(&self, schedules: &mut [Schedule<'_>]) -> Result<(), Error> {
        let mut counts = self.store.counts().await?;
        if let Some(peers) = self.store.peers() {
            // Boards differ in the middle of a rollout, and each leaves alone what only others know.
            if counts.iter().any(|count| self.stage(&count.queue).is_none()) {
                let served = peers.served().await?;
                counts.retain(|it| self.stage(&it.queue).is_some() || !served.contains(&it.queue));
            }
            // In case a bell was lost.
            for count in counts.iter().filter(|count| count.state == State::Waiting) {
                WAITING.into_iter().for_each(|lane| self.expect(count.queue.clone(), lane, 0));
            }
        }
        let holding = |state| counts.iter().filter(move |count| count.state == state);
        if holding(State::Running).next().is_some() {
            self.sweep(Scan::Abandoned, |abandoned| Some(abandoned.lost())).await?;
        }
        for Count { queue, .. } in
            holding(State::Waiting).filter(|count| self.stage(&count.queue).is_none())
        {
            let filter = Filter {
                states: vec![State::Waiting],
                queues: Some(vec![queue.clone()]),
                ..Filter::default()
            };
            let error = "its stage is no longer in the config";
            self.move_matching(filter, |orphan| {
                Some(orphan.die(Reason::Orphaned, Some(error.into())))
            })
            .await?;
        }
        for pipeline in self
            .pipelines
            .iter()
            .filter(|it| holding(State::Waiting).any(|count| count.queue.pipeline == it.plan.name))
        {
            let old = Scan::Oldest {
                pipeline: pipeline.plan.name.clone(),
                before: self.clock.now() - millis(pipeline.plan.max_age),
            };
            self.sweep(old, |old| {
                (old.event.state == State::Waiting).then(|| old.expire(pipeline))
            })
            .await?;
        }
        for schedule in schedules {
            self.redrive(schedule).await?;
        }
        self.forget(holding(State::Done).chain(holding(State::Discarded))).await
    }

    /// For a scan whose events leave it by being moved.
    async fn sweep(
        &self,
        scan: Scan,
        decide: impl Fn(Moving) -> Option<Moved>,
    ) -> Result<(), Error> {
        loop {
            let page = self.store.scan(scan.clone(), PAGE).await?.into_iter();
            let moves = page.filter_map(|event| decide(self.moving(event)));
            if !self.apply(moves.collect()).await?.contains(&true) {
                return Ok(());
            }
        }
    }

    async fn forget(&self, ended: impl Iterator<Item = &Count>) -> Result<(), Error> {
        let past_keeping = |Count { queue, state, .. }: &Count| {
            let keep = self
                .pipeline(&queue.pipeline)
                .map_or(PipelinePlan::WEEK, |pipeline| pipeline.plan.keep_done);
            Forget {
                queue: queue.clone(),
                state: *state,
                before: self.clock.now() - millis(keep),
                limit: PAGE,
            }
        };
        let forget: Vec<_> = ended.map(past_keeping).collect();
        while !forget.is_empty()
            && self.ask(|reply| Request::Forget(forget.clone(), reply)).await? >= PAGE
        {}
        Ok(())
    }

    /// Answers for each move whether the event was still as it had been read.
    pub(super) async fn apply(&self, moves: Vec<Moved>) -> Result<Vec<bool>, Error> {
        if moves.is_empty() {
            Ok(Vec::new())
        } else {
            self.ask(|reply| Request::Move(moves, reply)).await
        }
    }
}
