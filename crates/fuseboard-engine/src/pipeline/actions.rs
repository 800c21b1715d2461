//! What a person can do to events.

use super::{
    Pipelines, Query, Shown,
    moves::{Moved, Moving},
    record::Actor,
    upkeep::PAGE,
};
use crate::{Code, Error};
use fuseboard_store::{Body, Event, Filter, Scan, State};

/// How many of the events that match are to be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Most {
    OnlyCount,
    /// The oldest. Any that came after a person saw the count are left.
    Seen(u64),
    All,
}

impl Pipelines {
    /// `edit` takes the place of the failed stage's input.
    pub async fn replay_one(&self, id: &str, edit: Option<Body>) -> Result<(), Error> {
        let dead = self.dead_letter(id).await?;
        let gone = || {
            Code::BadRequest.with("its stage is no longer in the config; put it back, or export the input and send it anew")
        };
        let (_, stage) = self.stage(&dead.queue).ok_or_else(gone)?;
        let edit = match edit {
            Some(new) => {
                let old = self.failed_input(&dead).await?;
                Some((
                    old.clone(),
                    Body { content_type: new.content_type.or(old.content_type), ..new },
                ))
            }
            None => None,
        };
        self.move_dead_letter(self.moving(dead).replay(Actor::Person, &stage, edit)).await
    }

    pub async fn discard_one(&self, id: &str) -> Result<(), Error> {
        let dead = self.dead_letter(id).await?;
        self.move_dead_letter(self.moving(dead).discard()).await
    }

    /// Leaves out those whose stage is not in the config.
    pub async fn replay(&self, query: Query, most: Most) -> Result<u64, Error> {
        let filter = Filter {
            queues: Some(self.queues()),
            ..self.filter(Query { state: Some(Shown::Dead), ..query }).await?
        };
        if most == Most::OnlyCount {
            Ok(self.store.count(filter).await?)
        } else {
            self.move_matching(filter, most, |dead| {
                self.stage(&dead.event.queue)
                    .map(|(_, stage)| dead.replay(Actor::Person, &stage, None))
            })
            .await
        }
    }

    /// Drops dead letters and unfinished events. A run in flight goes on, but its answer is ignored.
    pub async fn discard(&self, query: Query, most: Most) -> Result<u64, Error> {
        let mut filter = self.filter(query).await?;
        match filter.states[..] {
            [] => filter.states = vec![State::Waiting, State::Running, State::Dead],
            [State::Done | State::Discarded] => {
                return Err(Code::BadRequest
                    .with("events that have ended are not discarded; they go after keep_done"));
            }
            _ => {}
        }
        if most == Most::OnlyCount {
            Ok(self.store.count(filter).await?)
        } else {
            self.move_matching(filter, most, |it| Some(it.discard())).await
        }
    }

    /// Moves each event that matches once, and returns how many.
    pub(super) async fn move_matching(
        &self,
        filter: Filter,
        most: Most,
        decide: impl Fn(Moving) -> Option<Moved>,
    ) -> Result<u64, Error> {
        let (mut after, mut count, mut moved_before) = (0, 0, Vec::new());
        loop {
            let left = if let Most::Seen(seen) = most { seen - count } else { u64::MAX };
            let page =
                self.store.scan(Scan::Matching { filter: filter.clone(), after }, PAGE).await?;
            let Some(end) = page.last().map(|event| event.position).filter(|_| left > 0) else {
                return Ok(count);
            };
            let fresh = page.into_iter().filter(|event| !moved_before.contains(&event.position));
            let moves: Vec<_> = fresh
                .filter_map(|event| decide(self.moving(event)))
                .take(left.min(PAGE as u64) as usize)
                .collect();
            let positions: Vec<_> = moves.iter().map(|(change, _)| change.event.position).collect();
            let moved = self.apply(moves).await?;
            count += moved.iter().filter(|moved| **moved).count() as u64;
            // One that changed under us is read again, with the rest of its page.
            let missed = positions.iter().zip(&moved).find(|(_, moved)| !**moved);
            after = missed.map_or(end, |(position, _)| position - 1);
            moved_before.extend(
                positions
                    .iter()
                    .zip(&moved)
                    .filter(|(_, moved)| **moved)
                    .map(|(position, _)| position),
            );
            moved_before.retain(|&position| position > after);
        }
    }

    pub(super) async fn dead_letter(&self, id: &str) -> Result<Event, Error> {
        let event = self.find(id).await?;
        if event.state != State::Dead {
            return Err(Code::NotFound.with(format!(
                "the event is {}, not a dead letter",
                self.shown(&event.queue, event.state).as_str()
            )));
        }
        Ok(event)
    }

    async fn move_dead_letter(&self, change: Moved) -> Result<(), Error> {
        let moved = self.apply(vec![change]).await? == [true];
        moved.then_some(()).ok_or_else(|| {
            Code::NotFound.with("the dead letter has just changed; look at it again")
        })
    }
}
