use crate::{config::unknown, keys::Keys};
use fuseboard_engine::{Board, Code, Error, money::Ledger, pipeline::Pipelines};
use fuseboard_store::StoreError;
use std::sync::{Arc, atomic::AtomicBool};

/// What both ports serve from.
pub struct App {
    pub board: Arc<Board>,
    pub pipelines: Arc<Pipelines>,
    pub ledger: Arc<Ledger>,
    pub keys: Keys,
    pub max_body: usize,
    pub stopping: AtomicBool,
}

impl App {
    /// Why the store's latest write failed, if it did.
    pub fn store_error(&self) -> Option<StoreError> {
        self.pipelines.store_error().or_else(|| self.ledger.store_error())
    }

    pub fn require_pipeline(&self, name: &str) -> Result<(), Error> {
        let is_known = self.pipelines.names().any(|known| known == name);
        is_known
            .then_some(())
            .ok_or_else(|| Code::NotFound.with(unknown("pipeline", name, self.pipelines.names())))
    }
}
