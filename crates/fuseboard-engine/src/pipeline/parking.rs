//! When a stage was parked, which the store never learns, and its pause while money is short or its topic is down.

use fuseboard_store::Millis;
use parking_lot::Mutex;
use std::{collections::VecDeque, ops::Range};

/// An event's wait during an older one is traced as `queued`.
const SPELLS_KEPT: usize = 64;
const FIRST_PAUSE: Millis = 100;
const LONGEST_PAUSE: Millis = 5000;

#[derive(Default)]
pub(super) struct Parking(Mutex<State>);

#[derive(Default)]
struct State {
    /// One that has not ended runs to `Millis::MAX`.
    spells: VecDeque<Range<Millis>>,
    /// Since a run last got through: the present pause, and its end.
    short: Option<(Millis, Millis)>,
}

impl Parking {
    pub(super) fn observe(&self, is_parked: bool, now: Millis) {
        let spells = &mut self.0.lock().spells;
        match spells.back_mut().filter(|spell| spell.end == Millis::MAX) {
            Some(spell) if !is_parked => spell.end = now,
            None if is_parked => {
                spells.drain(..spells.len().saturating_sub(SPELLS_KEPT - 1));
                spells.push_back(now..Millis::MAX);
            }
            _ => {}
        }
    }

    pub(super) fn spells(&self) -> Vec<Range<Millis>> {
        self.0.lock().spells.iter().cloned().collect()
    }

    /// The pause doubles only while `others_cannot` get through either, so one costly event holds up none.
    pub(super) fn turned_away(&self, others_cannot: bool, now: Millis) {
        let short = &mut self.0.lock().short;
        if short.is_none_or(|(_, until)| until <= now) {
            let pause = short
                .filter(|_| others_cannot)
                .map_or(FIRST_PAUSE, |(pause, _)| LONGEST_PAUSE.min(2 * pause));
            *short = Some((pause, now + pause));
        }
    }

    pub(super) fn got_through(&self) {
        self.0.lock().short = None;
    }

    /// During that pause, when one event may ask again.
    pub(super) fn asks_again_at(&self) -> Option<Millis> {
        self.0.lock().short.map(|(_, until)| until)
    }
}
