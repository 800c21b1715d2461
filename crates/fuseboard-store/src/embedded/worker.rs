use crate::{Reply, StoreError};
use rusqlite::{Connection, config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG};
use std::{
    io,
    sync::mpsc,
    thread::{self, JoinHandle},
};
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

/// A connection on a thread of its own. On a shared pool, each thread that ever read large bodies would
/// keep their memory in an arena of its own.
pub struct Worker(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Worker {
    pub fn start(mut connection: Connection) -> io::Result<Self> {
        // Otherwise a statement is planned again whenever a value is bound to its `LIMIT`.
        connection.set_db_config(SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(io::Error::other)?;
        let (sender, jobs) = mpsc::channel::<Job>();
        let work = move || jobs.into_iter().for_each(|job| job(&mut connection));
        Ok(Self(Some((sender, thread::Builder::new().name("store".into()).spawn(work)?))))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Reply<'static, T> {
        let (reply, replied) = oneshot::channel();
        if let Some((sender, _)) = &self.0 {
            // Work that nobody waits for any more is skipped, so that a slow disk builds no queue.
            let _ = sender.send(Box::new(move |connection| {
                if !reply.is_closed() {
                    let _ = reply.send(work(connection));
                }
            }));
        }
        Box::pin(async {
            let done = replied.await.map_err(|_| StoreError("its thread has stopped".into()))?;
            done.map_err(|error| StoreError(error.to_string()))
        })
    }
}

impl Drop for Worker {
    /// Waits until the connection is closed, since the folder's lock goes next.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
