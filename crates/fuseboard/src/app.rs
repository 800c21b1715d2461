use crate::{config::unknown, keys::Keys};
use fuseboard_core::fleet::Fleet;
use fuseboard_engine::{
    Board, Code, Error, Membership, Permits, Upstream, money::Ledger, pipeline::Pipelines,
};
use fuseboard_store::StoreError;
use std::sync::{Arc, atomic::AtomicBool};

/// What both ports serve from.
pub struct App {
    pub board: Arc<Board>,
    pub pipelines: Arc<Pipelines>,
    pub ledger: Arc<Ledger>,
    pub permits: Arc<Permits>,
    pub membership: Membership,
    /// The shared breakers, if the store is Redis.
    pub fleet: Option<Fleet>,
    pub keys: Keys,
    pub max_body: usize,
    pub stopping: AtomicBool,
}

impl App {
    /// Why the store's latest write failed, if it did.
    pub fn store_error(&self) -> Option<StoreError> {
        let cut_off = self.membership.boards().err();
        cut_off.or_else(|| self.pipelines.store_error()).or_else(|| self.ledger.store_error())
    }

    pub fn upstream(&self, name: &str) -> Result<&Arc<Upstream>, Error> {
        let upstreams = self.board.upstreams();
        let names = || upstreams.iter().map(|upstream| upstream.name());
        let found = upstreams.iter().find(|upstream| upstream.name() == name);
        found.ok_or_else(|| Code::NotFound.with(unknown("upstream", name, names())))
    }

    pub fn require_pipeline(&self, name: &str) -> Result<(), Error> {
        let is_known = self.pipelines.names().any(|known| known == name);
        is_known
            .then_some(())
            .ok_or_else(|| Code::NotFound.with(unknown("pipeline", name, self.pipelines.names())))
    }
}
