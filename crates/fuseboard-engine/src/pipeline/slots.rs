//! What one stage has in flight, and so what it should claim next.

use super::{
    moves::{REPLAYED, SOLO, SUSPECT, UNTRIED},
    stage::{Gate, Pipeline, Stage},
};
use fuseboard_store::{Claim, Lane, Millis};

pub(super) struct Slots {
    /// By lane, when its first event is due. It may be too early, but never too late.
    next_due: [Option<Millis>; 4],
    running: [usize; 4],
    /// Runs that began while the stage was parked.
    probes: usize,
}

/// A run's hold on its stage.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) lane: Lane,
    pub(super) is_probe: bool,
}

impl Slots {
    pub(super) fn new() -> Self {
        Self { next_due: [Some(0); 4], running: [0; 4], probes: 0 }
    }

    /// The claim to make, and whether it is for a probe.
    pub(super) fn claim(
        &self,
        pipeline: &Pipeline,
        stage: &Stage,
        may_go_solo: bool,
        now: Millis,
    ) -> Option<(Claim, bool)> {
        let is_due = |lane: Lane| self.next_due[usize::from(lane)].is_some_and(|due| due <= now);
        if self.next_due().is_none_or(|due| due > now) {
            return None;
        }
        let (gate, solo) = (pipeline.gate(stage), usize::from(may_go_solo));
        let running = self.running.iter().sum();
        let (limit, untried, suspects) = match gate {
            // Suspects that hang must leave room for fresh work.
            Gate::Flowing(limit) => {
                let free = limit.saturating_sub(running);
                (free, free, limit.div_ceil(2).saturating_sub(self.running[usize::from(SUSPECT)]))
            }
            // Runs from before the stage parked still hold their slots.
            Gate::Probing { untried, suspect }
                if self.probes == 0 && running < pipeline.plan.concurrency =>
            {
                (1, untried.into(), (suspect && !is_due(UNTRIED) && !is_due(REPLAYED)).into())
            }
            Gate::Probing { .. } | Gate::Parked => return None,
        };
        let mut lanes = vec![
            (SOLO, solo.min(untried)),
            (UNTRIED, untried),
            (REPLAYED, untried),
            (SUSPECT, suspects),
        ];
        lanes.retain(|&(lane, most)| most > 0 && is_due(lane));
        let is_probe = !matches!(gate, Gate::Flowing(_));
        // Bad payloads come in runs, so probes are drawn from all over. Suspects take turns.
        let spot = if is_probe && suspects == 0 { fastrand::f64() } else { 0.0 };
        (limit > 0 && !lanes.is_empty()).then(|| {
            (
                Claim {
                    queue: stage.queue.clone(),
                    lanes,
                    limit,
                    now,
                    spot,
                    bodies: stage.needs.clone(),
                },
                is_probe,
            )
        })
    }

    pub(super) fn next_due(&self) -> Option<Millis> {
        self.next_due.iter().flatten().min().copied()
    }

    pub(super) fn expect(&mut self, lane: Lane, due: Millis) {
        if let Some(next) = self.next_due.get_mut(usize::from(lane)) {
            *next = Some(next.map_or(due, |next| next.min(due)));
        }
    }

    pub(super) fn set_next_due(&mut self, lane: Lane, due: Option<Millis>) {
        self.next_due[usize::from(lane)] = due;
    }

    pub(super) fn is_running_solo(&self) -> bool {
        self.running[usize::from(SOLO)] > 0
    }

    pub(super) fn take(&mut self, slot: Slot) {
        self.running[usize::from(slot.lane)] += 1;
        self.probes += usize::from(slot.is_probe);
    }

    pub(super) fn free(&mut self, slot: Slot) {
        self.running[usize::from(slot.lane)] -= 1;
        self.probes -= usize::from(slot.is_probe);
    }
}
