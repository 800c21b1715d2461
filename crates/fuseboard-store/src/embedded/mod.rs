//! The store in a folder: one SQLite database, which one process holds. docs/store.md has the format.

mod open;
mod read;
mod rows;
mod write;

pub use open::OpenError;

use crate::{
    Applied, Batch, Body, Count, Event, Filter, Group, Reply, Scan, Store, StoreError, Switch,
};
use parking_lot::Mutex;
use rusqlite::Connection;
use std::{fs::File, sync::Arc};

type Shared = Arc<Mutex<Connection>>;

pub struct Embedded {
    /// For reads by key, which must not wait behind a scan or a sync.
    quick: Shared,
    slow: Shared,
    /// Last of the connections, since the last to close folds the log into the database.
    writer: Shared,
    /// Marks this process's leases. Since it is the only one here, any other's are abandoned.
    owner: i64,
    _lock: Option<File>,
}

fn run<T: Send + 'static>(
    connection: &Shared,
    work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Reply<'static, T> {
    let connection = connection.clone();
    Box::pin(async move {
        let done = tokio::task::spawn_blocking(move || work(&mut connection.lock())).await;
        done.map_err(|error| StoreError(error.to_string()))?
            .map_err(|error| StoreError(error.to_string()))
    })
}

impl Store for Embedded {
    fn apply(&self, batch: Arc<Batch>) -> Reply<'_, Applied> {
        let owner = self.owner;
        run(&self.writer, move |connection| write::apply(connection, &batch, owner))
    }

    fn event(&self, id: &str) -> Reply<'_, Option<Event>> {
        let id = id.to_owned();
        run(&self.quick, move |connection| read::event(connection, &id))
    }

    fn body(&self, id: &str, name: &str) -> Reply<'_, Option<Body>> {
        let (id, name) = (id.to_owned(), name.to_owned());
        run(&self.quick, move |connection| read::body(connection, &id, &name))
    }

    fn scan(&self, scan: Scan, limit: usize) -> Reply<'_, Vec<Event>> {
        let (owner, connection) = (
            self.owner,
            if matches!(scan, Scan::Matching { .. }) { &self.slow } else { &self.quick },
        );
        run(connection, move |connection| read::scan(connection, &scan, limit, owner))
    }

    fn count(&self, filter: Filter) -> Reply<'_, u64> {
        run(&self.slow, move |connection| read::count(connection, &filter))
    }

    fn groups(&self, filter: Filter, limit: usize) -> Reply<'_, Vec<Group>> {
        run(&self.slow, move |connection| read::groups(connection, &filter, limit))
    }

    fn counts(&self) -> Reply<'_, Vec<Count>> {
        run(&self.quick, |connection| read::counts(connection))
    }

    fn switches(&self) -> Reply<'_, Vec<Switch>> {
        run(&self.quick, |connection| read::switches(connection))
    }
}
