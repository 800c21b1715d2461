//! Finding events. A filter is applied here, a page at a time, so that no search holds Redis up.

use super::{
    Redis,
    rows::{self, bounded, queue_name, unless_empty},
};
use crate::{Count, Event, Filter, Group, Queue, Scan, State, StoreError};
use std::{cmp::Reverse, collections::BTreeMap};

const PAGE: usize = 1000;
const ERROR_IN_GROUP: usize = 200;

/// An event's position, id, queue, reason, the start of its error, and its meta.
type Brief = (i64, String, String, String, Vec<u8>, String);

impl Redis {
    pub(super) async fn find(&self, scan: Scan, limit: usize) -> Result<Vec<Event>, StoreError> {
        let rows = match scan {
            Scan::Matching { filter, after } => return self.matching(filter, after, limit).await,
            Scan::Lane { queue, state, lane, after: (due, position) } => {
                let lane = (queue_name(&queue), state.as_str(), u32::from(lane));
                self.ask_bulk(("lane", lane, bounded(due), position, limit))
            }
            Scan::Oldest { pipeline, before } => self.ask(("oldest", pipeline, before, limit)),
            Scan::Abandoned => self.ask(("abandoned", limit)),
        };
        rows::events(rows.await?)
    }

    pub(super) async fn count_all(&self) -> Result<Vec<Count>, StoreError> {
        let states = State::ALL.map(State::as_str);
        let counts: Vec<(String, String, u64)> =
            self.ask(("counts", states.len(), &states[..])).await?;
        let read = |(queue, state, events): (String, String, u64)| {
            Some(Count { queue: rows::queue(&queue), state: State::named(&state)?, events })
        };
        Ok(counts.into_iter().filter_map(read).collect())
    }

    pub(super) async fn count_matching(&self, filter: Filter) -> Result<u64, StoreError> {
        if goes_by_place(&filter) {
            return Ok(self.places(&filter).await?.iter().map(|place| place.events).sum());
        }
        let mut count = 0;
        self.each_match(&filter, 0, usize::MAX, |_| count += 1).await.map(|()| count)
    }

    pub(super) async fn group(
        &self,
        filter: Filter,
        limit: usize,
    ) -> Result<Vec<Group>, StoreError> {
        let mut counts = BTreeMap::<(String, String, String), u64>::new();
        let count = |(_, _, queue, reason, error, _): Brief| {
            *counts.entry((queue, reason, start_of(&error))).or_default() += 1;
        };
        self.each_match(&filter, 0, usize::MAX, count).await?;
        let groups = counts.into_iter().map(|((queue, reason, error), events)| Group {
            queue: rows::queue(&queue),
            reason: unless_empty(reason),
            error: unless_empty(error),
            events,
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|group| Reverse(group.events));
        groups.truncate(limit);
        Ok(groups)
    }

    async fn matching(
        &self,
        filter: Filter,
        mut after: i64,
        limit: usize,
    ) -> Result<Vec<Event>, StoreError> {
        let mut events = Vec::new();
        loop {
            let (from, wanted, mut ids) = (after, limit - events.len(), Vec::new());
            let note = |(position, id, ..): Brief| {
                after = position;
                ids.push(id);
            };
            self.each_match(&filter, from, wanted, note).await?;
            let read = rows::events(self.ask_bulk(("events", ids.len(), &ids)).await?)?;
            // Some may have moved between the two reads.
            events.extend(read.into_iter().filter(|event| {
                takes_place(&filter, &event.queue, event.state)
                    && filter.reason.as_ref().is_none_or(|it| event.reason.as_ref() == Some(it))
            }));
            if ids.len() < wanted || events.len() == limit {
                return Ok(events);
            }
        }
    }

    /// In order of position, until `most` have matched.
    async fn each_match(
        &self,
        filter: &Filter,
        mut after: i64,
        mut most: usize,
        mut found: impl FnMut(Brief),
    ) -> Result<(), StoreError> {
        let places = self.places(filter).await?;
        let places: Vec<_> =
            places.iter().map(|it| (queue_name(&it.queue), it.state.as_str())).collect();
        let all_match = goes_by_place(filter);
        while most > 0 {
            let page = if all_match { most.min(PAGE) } else { PAGE };
            let question = ("briefs", after, page, !filter.meta.is_empty(), places.len(), &places);
            let briefs: Vec<Brief> = self.ask_bulk(question).await?;
            let next = briefs.get(page - 1).map(|last| last.0);
            for brief in briefs.into_iter().filter(|it| takes_brief(filter, it)).take(most) {
                most -= 1;
                found(brief);
            }
            let Some(next) = next else { break };
            after = next;
        }
        Ok(())
    }

    /// The queues and states that hold events, and that the filter takes.
    async fn places(&self, filter: &Filter) -> Result<Vec<Count>, StoreError> {
        let mut counts = self.count_all().await?;
        counts.retain(|count| takes_place(filter, &count.queue, count.state));
        Ok(counts)
    }
}

fn start_of(error: &[u8]) -> String {
    String::from_utf8_lossy(error).chars().take(ERROR_IN_GROUP).collect()
}

fn goes_by_place(filter: &Filter) -> bool {
    filter.reason.is_none() && filter.error.is_none() && filter.meta.is_empty()
}

fn takes_place(filter: &Filter, queue: &Queue, state: State) -> bool {
    (filter.states.is_empty() || filter.states.contains(&state))
        && filter.pipeline.as_ref().is_none_or(|it| *it == queue.pipeline)
        && filter.stage.as_ref().is_none_or(|it| *it == queue.stage)
        && filter.queues.as_ref().is_none_or(|it| it.contains(queue))
}

fn takes_brief(filter: &Filter, (_, _, _, reason, error, meta): &Brief) -> bool {
    let meta: BTreeMap<String, String> = serde_json::from_str(meta).unwrap_or_default();
    filter.reason.as_ref().is_none_or(|it| it == reason && !it.is_empty())
        && filter.error.as_ref().is_none_or(|it| *it == start_of(error))
        && filter.meta.iter().all(|(name, value)| meta.get(name) == Some(value))
}
