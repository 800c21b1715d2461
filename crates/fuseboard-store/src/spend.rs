//! What agents have spent, and the grants that let a board spend without a write for each call.

use crate::{Cost, Millis, Usd};
use std::ops::{AddAssign, Range};

/// A name that does not apply, or is not known, is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spender {
    pub agent: String,
    pub upstream: String,
    pub caller: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Attempts that were billed.
    pub calls: u64,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub reasoning: u64,
    pub cost: Cost,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.input += other.input;
        self.output += other.output;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.reasoning += other.reasoning;
        self.cost += other.cost;
    }
}

/// Applied whole or not at all. First, each grant whose board is gone becomes its agent's estimated
/// spend, in the hour when it was drawn.
#[derive(Debug, Default)]
pub struct Settlement {
    /// Added to what is kept, by the start of its hour.
    pub spend: Vec<(Millis, Spender, Tally)>,
    pub draws: Vec<Draw>,
    /// The start of the present hour.
    pub hour: Millis,
    pub forget_before: Millis,
}

/// Replaces this board's grant for an agent.
#[derive(Debug)]
pub struct Draw {
    pub agent: String,
    pub period: Range<Millis>,
    /// The period's spend and all boards' grants stay within this.
    pub limit: Usd,
    pub wanted: Usd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drawn {
    /// In the draw's period.
    pub spent: Usd,
    pub granted: Usd,
    /// The grants of boards that are gone, which this settlement has made spend.
    pub abandoned: Usd,
}
