//! A pipeline's stages, and whether each can work now.

use super::{EVENT, body_of_stage, parking::Parking};
use crate::{
    Agent, Board, Upstream,
    plan::{Input, PipelinePlan},
};
use fuseboard_core::breaker::State;
use fuseboard_store::Queue;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub(super) struct Pipeline {
    pub(super) plan: PipelinePlan,
    pub(super) stages: Vec<Stage>,
    pub(super) paused: AtomicBool,
}

pub(super) struct Stage {
    pub(super) queue: Queue,
    pub(super) agent: Arc<Agent>,
    pub(super) input: Input,
    /// The bodies that its input and its prompt may need, besides the previous answer.
    pub(super) needs: Vec<String>,
    pub(super) parking: Parking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// This many events may be in flight.
    Flowing(usize),
    /// Parked, but a half-open breaker or a short budget would take an untried event as a probe, or a suspect.
    Probing {
        untried: bool,
        suspect: bool,
    },
    Parked,
}

impl Pipeline {
    pub(super) fn new(plan: PipelinePlan, board: &Board) -> Self {
        let stages = plan.stages.iter().enumerate().filter_map(|(index, stage)| {
            let agent = board.agent(&stage.agent)?.clone();
            let mut needs: Vec<&str> = match &stage.input {
                Input::Previous => vec![],
                Input::One(name) => vec![name],
                Input::Join(names) => names.iter().map(String::as_str).collect(),
            };
            let uses = |root| {
                agent
                    .plan
                    .prompting
                    .template
                    .as_ref()
                    .is_some_and(|template| template.may_use(root))
            };
            needs.extend(uses("event").then_some(EVENT));
            needs.extend(
                plan.stages[..index]
                    .iter()
                    .filter(|_| uses("stages"))
                    .map(|earlier| earlier.name.as_str()),
            );
            let queue = Queue { pipeline: plan.name.clone(), stage: stage.name.clone() };
            Some(Stage {
                queue,
                input: stage.input.clone(),
                needs: needs.into_iter().map(body_of_stage).collect(),
                agent,
                parking: Parking::default(),
            })
        });
        Self { stages: stages.collect(), plan, paused: false.into() }
    }

    pub(super) fn gate(&self, stage: &Stage) -> Gate {
        let now = stage.agent.tracer.clock.now();
        let gate = match (self.gate_of_upstreams(stage), stage.parking.asks_again_at()) {
            (_, Some(at)) if now < at => Gate::Parked,
            (Gate::Flowing(_), Some(_)) => Gate::Probing { untried: true, suspect: true },
            (gate, _) => gate,
        };
        stage.parking.observe(!matches!(gate, Gate::Flowing(_)), now);
        gate
    }

    fn gate_of_upstreams(&self, stage: &Stage) -> Gate {
        let mut gate = Gate::Parked;
        let open_to_calls = |upstream: &&Arc<Upstream>| {
            !self.paused.load(Relaxed) && upstream.policy.throttled_for().is_none()
        };
        for upstream in stage.agent.upstreams.iter().filter(open_to_calls) {
            match upstream.breaker().state() {
                State::Closed => return Gate::Flowing(self.plan.concurrency.min(pace(upstream))),
                State::HalfOpen if !matches!(gate, Gate::Probing { untried: true, .. }) => {
                    gate = Gate::Probing {
                        untried: upstream.breaker().check().is_ok(),
                        suspect: upstream.signs.is_suspects_turn(),
                    };
                }
                _ => {}
            }
        }
        gate
    }

    /// Whether this is `to`.
    pub(super) fn is_delivery(&self, stage: &Stage) -> bool {
        self.plan.delivers && self.stages.last().is_some_and(|last| last.queue == stage.queue)
    }
}

/// A service that has just come back gets two events at once, and twice as many each second.
fn pace(upstream: &Upstream) -> usize {
    upstream
        .history
        .closed_at()
        .map_or(usize::MAX, |closed| 2 << closed.elapsed().as_secs().min(20))
}
