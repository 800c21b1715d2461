//! Reads.

use crate::{Lane, Millis, Queue, State};

/// What is `None` or empty matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub states: Vec<State>,
    pub pipeline: Option<String>,
    pub stage: Option<String>,
    pub queues: Option<Vec<Queue>>,
    pub reason: Option<String>,
    /// As a [`Group`] has it.
    pub error: Option<String>,
    pub meta: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub enum Scan {
    /// In order of arrival, after this position.
    Matching { filter: Filter, after: i64 },
    /// In order of due time and position, after this pair. Running events are in no lane.
    Lane { queue: Queue, state: State, lane: Lane, after: (Millis, i64) },
    /// A pipeline's unfinished events whose age began by `before`, the oldest first.
    Oldest { pipeline: String, before: Millis },
    /// Running events whose lease nobody holds any more.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub queue: Queue,
    pub state: State,
    pub events: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub queue: Queue,
    pub reason: Option<String>,
    /// Its first 200 characters.
    pub error: Option<String>,
    pub events: u64,
}
