//! A pipeline's stages, and whether each can work now.

use super::{EVENT, Outlet, TO, Troubles, body_of_stage, message::ENVELOPE, parking::Parking};
use crate::{
    Agent, Board, Clock, Upstream,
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
    pub(super) troubles: Troubles,
    /// In a fleet, its holder redrives and copies the dead letters.
    pub(super) duty: String,
    clock: Clock,
}

pub(super) struct Stage {
    pub(super) queue: Queue,
    pub(super) worker: Worker,
    pub(super) input: Input,
    /// The bodies that its input and its prompt may need, besides the previous answer.
    pub(super) needs: Vec<String>,
    pub(super) parking: Parking,
}

pub(super) enum Worker {
    Agent(Arc<Agent>),
    Outlet(Arc<dyn Outlet>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// This many events may be in flight.
    Flowing(usize),
    /// Parked, but a half-open breaker, a short budget or a topic would take an untried event as a probe, or a suspect.
    Probing {
        untried: bool,
        suspect: bool,
    },
    Parked,
}

impl Stage {
    fn new(
        pipeline: &str,
        name: &str,
        worker: Worker,
        input: &Input,
        mut needs: Vec<String>,
    ) -> Self {
        match input {
            Input::Previous => {}
            Input::One(name) => needs.push(body_of_stage(name)),
            Input::Join(names) => needs.extend(names.iter().map(|name| body_of_stage(name))),
        }
        let queue = Queue { pipeline: pipeline.into(), stage: name.into() };
        Self { queue, worker, input: input.clone(), needs, parking: Parking::default() }
    }

    pub(super) fn upstreams(&self) -> &[Arc<Upstream>] {
        match &self.worker {
            Worker::Agent(agent) => &agent.upstreams,
            Worker::Outlet(_) => &[],
        }
    }
}

impl Pipeline {
    pub(super) fn new(plan: PipelinePlan, board: &Board) -> Self {
        let stages = plan.stages.iter().enumerate().filter_map(|(index, stage)| {
            let agent = board.agent(&stage.agent)?.clone();
            let uses =
                |root| agent.plan.prompting.template.as_ref().is_some_and(|it| it.may_use(root));
            let earlier = plan.stages[..index].iter().filter(|_| uses("stages"));
            let needs = earlier.map(|it| it.name.as_str()).chain(uses("event").then_some(EVENT));
            let needs = needs.map(body_of_stage).collect();
            Some(Stage::new(&plan.name, &stage.name, Worker::Agent(agent), &stage.input, needs))
        });
        let outlet = plan.outlet.iter().map(|(outlet, input)| {
            Stage::new(&plan.name, TO, Worker::Outlet(outlet.clone()), input, vec![ENVELOPE.into()])
        });
        let troubles = Troubles::new(&plan.name);
        plan.outlet.iter().for_each(|_| troubles.set("to", None));
        plan.dead_letters.iter().for_each(|_| troubles.set("dead_letters", None));
        Self {
            stages: stages.chain(outlet).collect(),
            paused: false.into(),
            troubles,
            duty: format!("pipeline/{}", plan.name),
            clock: board.clock,
            plan,
        }
    }

    pub(super) fn gate(&self, stage: &Stage) -> Gate {
        let now = self.clock.now();
        let gate = match (self.gate_of_upstreams(stage), stage.parking.asks_again_at()) {
            (_, Some(at)) if now < at => Gate::Parked,
            (Gate::Flowing(_), Some(_)) => Gate::Probing { untried: true, suspect: true },
            (gate, _) => gate,
        };
        stage.parking.observe(!matches!(gate, Gate::Flowing(_)), now);
        gate
    }

    fn gate_of_upstreams(&self, stage: &Stage) -> Gate {
        if self.paused.load(Relaxed) {
            return Gate::Parked;
        } else if let Worker::Outlet(_) = stage.worker {
            return Gate::Flowing(self.plan.concurrency);
        }
        let mut gate = Gate::Parked;
        for upstream in stage.upstreams().iter().filter(|it| it.policy.throttled_for().is_none()) {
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
