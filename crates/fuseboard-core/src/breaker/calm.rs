//! What lets a success on a healthy breaker pass with no lock and no precise clock.
//!
//! While no success could change the machine's state, successes are only counted, each thread in a
//! cache line of its own. Whoever takes the lock first ends that spell and hands the counts to the
//! machine, so it hears every result in order. They are dated at the start of their spell, which lasts
//! 10 ms and one tick of the system's coarse clock at most.

use coarsetime::{Duration, Instant};
use std::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

const SPELL_MILLIS: u64 = 10;
const COUNTERS: usize = 16;
/// Of a counter's word. The rest names the generation whose successes it takes, or is zero.
const COUNT_BITS: u32 = 32;

#[derive(Default)]
pub(super) struct Calm {
    /// One more than the generation, while the breaker is closed and has no rule on speed.
    closed: AtomicU64,
    until: AtomicU64,
    counters: [Counter; COUNTERS],
}

/// Processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

impl Calm {
    /// The generation in which any call is admitted, and need not be timed.
    #[inline]
    pub(super) fn closed(&self) -> Option<u64> {
        self.closed.load(Acquire).checked_sub(1)
    }

    pub(super) fn set_closed(&self, generation: Option<u64>) {
        if self.closed() != generation {
            self.closed.store(generation.map_or(0, |it| it + 1), Release);
        }
    }

    pub(super) fn begin(&self, generation: u64) {
        let until = Instant::now_without_cache_update() + Duration::from_millis(SPELL_MILLIS);
        self.until.store(until.as_ticks(), Relaxed);
        self.counters.iter().for_each(|it| it.0.store(tag(generation) << COUNT_BITS, Release));
    }

    /// `false` if this success must go to the machine.
    #[inline]
    pub(super) fn count(&self, generation: u64) -> bool {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
        let counter = &self.counters[OWN.with(|own| own % COUNTERS)].0;
        let one_more = |word| (word >> COUNT_BITS == tag(generation)).then_some(word + 1);
        Instant::now_without_cache_update().as_ticks() < self.until.load(Relaxed)
            && counter.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    /// Returns the spell's successes.
    pub(super) fn end(&self) -> u64 {
        self.counters.iter().map(|it| it.0.swap(0, Relaxed) % (1 << COUNT_BITS)).sum()
    }
}

#[inline]
fn tag(generation: u64) -> u64 {
    generation % (1 << (COUNT_BITS - 1)) + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn each_success_is_either_counted_once_or_turned_away() {
        let calm = Calm::default();
        let (counted, heard) = thread::scope(|scope| {
            let count = || (0..200_000).filter(|_| calm.count(7)).count() as u64;
            let threads: Vec<_> = (0..COUNTERS + 2).map(|_| scope.spawn(count)).collect();
            let mut heard = 0;
            while !threads.iter().all(|thread| thread.is_finished()) {
                calm.begin(7);
                thread::yield_now();
                heard += calm.end();
            }
            (threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u64>(), heard)
        });
        assert_eq!(counted, heard);
    }

    #[test]
    fn a_spell_takes_nothing_from_another_generation_nor_after_its_time() {
        let calm = Calm::default();
        assert!(!calm.count(0));
        calm.begin(1);
        calm.until.store(u64::MAX, Relaxed);
        assert_eq!([0, 1, 2].map(|generation| calm.count(generation)), [false, true, false]);
        calm.until.store(Instant::now_without_cache_update().as_ticks(), Relaxed);
        assert!(!calm.count(1));
        assert_eq!(calm.end(), 1);
    }
}
