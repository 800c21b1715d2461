//! A running board: the engine and its store, behind two listeners.

use crate::{
    admin,
    app::App,
    config::{Config, StorePlan},
    gateway, listener,
    telemetry::webhook,
};
use anyhow::Context;
use fuseboard_engine::{
    Board, Clock,
    alerts::Alerts,
    money::Ledger,
    pipeline::{Pipelines, Settings},
    trace::{Exporter, Tracer},
};
use fuseboard_store::{Embedded, OpenError};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use std::{
    future::pending,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
};
use tokio::net::TcpListener;

pub struct Server {
    pub calls_address: SocketAddr,
    pub admin_address: SocketAddr,
    calls: TcpListener,
    admin: TcpListener,
    app: Arc<App>,
    alerts: Alerts,
    moving_events: BoxFuture<'static, ()>,
}

impl Server {
    pub async fn open(config: Config, exporter: Option<Arc<dyn Exporter>>) -> anyhow::Result<Self> {
        let Config {
            listen,
            admin,
            keys,
            plan,
            pipelines,
            store,
            max_backlog,
            webhook,
            breaker_open_for,
            ..
        } = config;
        let max_body = plan.max_body;
        let board = Arc::new(Board::new(plan, Tracer { clock: Clock::system(), exporter })?);
        let store = Arc::new(open_store(&store)?);
        let webhook = webhook
            .map(webhook::at)
            .transpose()
            .context("the webhook needs the system's root certificates")?;
        let bind = |key, address| {
            listener::bind(address)
                .with_context(|| format!("cannot listen on {address} (`{key}` in the config)"))
        };
        let (calls, admin) = (bind("listen", listen)?, bind("admin", admin)?);
        let settings = Settings { pipelines, max_backlog, max_body };
        let ledger = Ledger::open(board.clone(), store.clone())
            .await
            .context("cannot bring the store's spend up to date")?;
        let (pipelines, moving) = Pipelines::open(board.clone(), store, settings)
            .await
            .context("cannot read the store")?;
        let alerts = Alerts::open(pipelines.clone(), webhook, breaker_open_for).await;
        let app =
            Arc::new(App { board, pipelines, ledger, keys, max_body, stopping: false.into() });
        let (calls_address, admin_address) = (calls.local_addr()?, admin.local_addr()?);
        Ok(Self {
            calls_address,
            admin_address,
            calls,
            admin,
            app,
            alerts,
            moving_events: moving.boxed(),
        })
    }

    /// After `stop`, finishes the runs and then the calls in flight. The admin port answers until then.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { calls, admin, app, alerts, moving_events, .. } = self;
        // The port for calls stays open meanwhile, since a stage's agent may itself call the board.
        let drained = async {
            stop.await;
            app.stopping.store(true, Ordering::Relaxed);
            app.pipelines.drain().await;
        };
        let served = app.clone();
        let serving = async {
            let gateway = service_fn(move |request| gateway::handle(served.clone(), request));
            listener::serve(calls, gateway, drained).await;
            app.ledger.close().await;
            alerts.close().await;
        };
        tokio::select! {
            () = serving => {}
            () = app.ledger.keep() => {}
            () = alerts.keep() => {}
            () = listener::serve(admin, TowerToHyperService::new(admin::routes(app.clone())), pending()) => {}
            () = moving_events => {}
        }
    }
}

fn open_store(plan: &StorePlan) -> anyhow::Result<Embedded> {
    let (StorePlan::Folder(folder) | StorePlan::FolderIfPossible(folder)) = plan else {
        return Ok(Embedded::in_memory()?);
    };
    match (Embedded::open(folder), plan) {
        (Err(error), StorePlan::FolderIfPossible(_)) if !matches!(error, OpenError::Newer(_)) => {
            tracing::warn!(
                "spend and forced breakers will not outlast a restart: cannot open {}: {error}",
                folder.display()
            );
            open_store(&StorePlan::Memory)
        }
        (opened, _) => {
            opened.with_context(|| format!("cannot open the store {}", folder.display()))
        }
    }
}
