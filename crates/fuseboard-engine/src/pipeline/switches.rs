//! Pauses and forced breakers: what a person has set, kept in the store.

use super::{Pipelines, layout::Layout, scheduler::Request};
use crate::Error;
use fuseboard_store::{StoreError, Switch};
use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed};
use tokio::sync::MutexGuard;

/// Those that are on, also for names that are not in the config at the moment.
#[derive(Default)]
pub(super) struct Switches(BTreeSet<Switch>);

impl Pipelines {
    /// With a store of its own, it takes effect even if it cannot be stored: a failing disk must not keep a
    /// breaker closed. A fleet goes by what is stored, and keeps forced breakers with the shared ones.
    pub async fn set(&self, switch: Switch, on: bool) -> Result<(), Error> {
        if self.is_in_fleet() {
            self.ask(|reply| Request::Switch(switch, on, reply)).await?;
            return Ok(self.read_switches().await?);
        }
        let mut switches = self.hold_switches().await;
        _ = if on { switches.0.insert(switch.clone()) } else { switches.0.remove(&switch) };
        put_into_effect(&self.layout(), &switch, on);
        drop(switches);
        self.ask(|reply| Request::Switch(switch, on, reply)).await.map_err(|error| {
            error.code.with(format!("it is in effect, but will not outlast a restart: {error}"))
        })
    }

    pub(crate) async fn read_switches(&self) -> Result<(), StoreError> {
        let mut switches = self.hold_switches().await;
        let on = self.store.switches().await?.into_iter().collect();
        let (before, layout) = (std::mem::replace(&mut switches.0, on), self.layout());
        before.difference(&switches.0).for_each(|switch| put_into_effect(&layout, switch, false));
        switches.apply_to(&layout);
        self.knows_switches.store(true, Relaxed);
        Ok(())
    }

    /// Held while they are read or applied, so that an older reading cannot follow a newer one.
    pub(super) async fn hold_switches(&self) -> MutexGuard<'_, Switches> {
        self.switches.lock().await
    }
}

impl Switches {
    pub(super) fn apply_to(&self, layout: &Layout) {
        self.0.iter().for_each(|switch| put_into_effect(layout, switch, true));
    }
}

fn put_into_effect(layout: &Layout, switch: &Switch, on: bool) {
    match switch {
        Switch::Paused(name) => {
            let named = layout.pipelines.iter().find(|it| it.plan.name == *name);
            if named.is_some_and(|it| it.paused.swap(on, Relaxed) != on) {
                let what = if on { "paused" } else { "resumed" };
                tracing::info!(pipeline = name, "pipeline {what}: a person asked");
            }
        }
        Switch::ForcedOpen(name) => {
            layout.board.upstream(name).into_iter().for_each(|it| it.set_forced_open(on));
        }
    }
}
