//! The store in a folder: one SQLite database, which one process holds. docs/store.md has the format.

mod open;
mod read;
mod rows;
mod worker;
mod write;

pub use open::OpenError;

use crate::{Applied, Batch, Body, Count, Event, Filter, Group, Reply, Scan, Store, Switch};
use std::{fs::File, sync::Arc};
use worker::Worker;

pub struct Embedded {
    /// For reads by key, which must not wait behind a scan or a sync.
    quick: Arc<Worker>,
    slow: Arc<Worker>,
    /// Last of the connections, since the last to close folds the log into the database.
    writer: Arc<Worker>,
    /// Marks this process's leases. Since it is the only one here, any other's are abandoned.
    owner: i64,
    _lock: Option<File>,
}

impl Store for Embedded {
    fn apply(&self, batch: Arc<Batch>) -> Reply<'_, Applied> {
        let owner = self.owner;
        self.writer.run(move |connection| write::apply(connection, &batch, owner))
    }

    fn event(&self, id: &str) -> Reply<'_, Option<Event>> {
        let id = id.to_owned();
        self.quick.run(move |connection| read::event(connection, &id))
    }

    fn body(&self, id: &str, name: &str) -> Reply<'_, Option<Body>> {
        let (id, name) = (id.to_owned(), name.to_owned());
        self.quick.run(move |connection| read::body(connection, &id, &name))
    }

    fn scan(&self, scan: Scan, limit: usize) -> Reply<'_, Vec<Event>> {
        let (owner, worker) = (
            self.owner,
            if matches!(scan, Scan::Matching { .. }) { &self.slow } else { &self.quick },
        );
        worker.run(move |connection| read::scan(connection, &scan, limit, owner))
    }

    fn count(&self, filter: Filter) -> Reply<'_, u64> {
        self.slow.run(move |connection| read::count(connection, &filter))
    }

    fn groups(&self, filter: Filter, limit: usize) -> Reply<'_, Vec<Group>> {
        self.slow.run(move |connection| read::groups(connection, &filter, limit))
    }

    fn counts(&self) -> Reply<'_, Vec<Count>> {
        self.quick.run(|connection| read::counts(connection))
    }

    fn switches(&self) -> Reply<'_, Vec<Switch>> {
        self.quick.run(|connection| read::switches(connection))
    }
}
