//! A running board: the engine behind its two listeners.

use crate::{admin, config::Config, gateway::Gateway, listener};
use anyhow::Context;
use fuseboard_engine::Board;
use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};
use tokio::net::TcpListener;

pub struct Server {
    pub calls_address: SocketAddr,
    pub admin_address: SocketAddr,
    calls: TcpListener,
    admin: TcpListener,
    gateway: Arc<Gateway>,
}

impl Server {
    pub fn bind(config: Config) -> anyhow::Result<Self> {
        let max_body = config.plan.max_body;
        let board = Arc::new(Board::new(config.plan)?);
        let bind = |key, address| {
            listener::bind(address)
                .with_context(|| format!("cannot listen on {address} (`{key}` in the config)"))
        };
        let (calls, admin) = (bind("listen", config.listen)?, bind("admin", config.admin)?);
        let gateway = Arc::new(Gateway { board, keys: Arc::new(config.keys), max_body });
        Ok(Self {
            calls_address: calls.local_addr()?,
            admin_address: admin.local_addr()?,
            calls,
            admin,
            gateway,
        })
    }

    /// After `stop`, finishes the calls in flight. The admin port answers until they are done.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { calls, admin, gateway, .. } = self;
        let ready = Arc::new(AtomicBool::new(true));
        let routes = admin::routes(gateway.board.clone(), gateway.keys.clone(), ready.clone());
        let stop = async move {
            stop.await;
            ready.store(false, Ordering::Relaxed);
        };
        tokio::select! {
            () = listener::serve(calls, service_fn(move |request| gateway.clone().handle(request)), stop) => {}
            () = listener::serve(admin, TowerToHyperService::new(routes), std::future::pending()) => {}
        }
    }
}
