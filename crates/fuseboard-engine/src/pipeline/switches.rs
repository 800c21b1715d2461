//! Pauses and forced breakers: what a person has set, kept in the store.

use super::{Pipelines, scheduler::Request};
use crate::Error;
use fuseboard_store::{StoreError, Switch};
use std::sync::atomic::Ordering::Relaxed;

impl Pipelines {
    /// With a store of its own, it takes effect even if it cannot be stored: a failing disk must not keep a
    /// breaker closed. A fleet goes by what is stored, and keeps forced breakers with the shared ones.
    pub async fn set(&self, switch: Switch, on: bool) -> Result<(), Error> {
        if self.is_in_fleet() {
            self.ask(|reply| Request::Switch(switch, on, reply)).await?;
            return Ok(self.read_switches().await?);
        }
        self.put_into_effect(&switch, on);
        self.ask(|reply| Request::Switch(switch, on, reply)).await.map_err(|error| {
            error.code.with(format!("it is in effect, but will not outlast a restart: {error}"))
        })
    }

    pub(crate) async fn read_switches(&self) -> Result<(), StoreError> {
        // So that an older reading cannot follow a newer one.
        let _turn = self.reading_switches.lock().await;
        let on = self.store.switches().await?;
        let off =
            self.names().map(|name| Switch::Paused(name.into())).filter(|it| !on.contains(it));
        off.for_each(|switch| self.put_into_effect(&switch, false));
        on.iter().for_each(|switch| self.put_into_effect(switch, true));
        self.knows_switches.store(true, Relaxed);
        Ok(())
    }

    fn put_into_effect(&self, switch: &Switch, on: bool) {
        match switch {
            Switch::Paused(name) => {
                if self.pipeline(name).is_some_and(|it| it.paused.swap(on, Relaxed) != on) {
                    let what = if on { "paused" } else { "resumed" };
                    tracing::info!(pipeline = name, "pipeline {what}: a person asked");
                }
            }
            Switch::ForcedOpen(name) => {
                let named = self.board.upstreams().iter().filter(|it| it.name() == name);
                named.for_each(|it| it.set_forced_open(on));
            }
        }
    }
}
