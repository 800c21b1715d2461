//! A running board: the engine and its store, behind two listeners.

use crate::{
    admin,
    app::App,
    config::{Config, StorePlan},
    gateway,
    kafka::{self, Source, Topics},
    listener, storage,
    telemetry::webhook,
};
use anyhow::Context;
use fuseboard_core::fleet::Fleet;
use fuseboard_engine::{
    Board, Clock, Membership, Permits,
    alerts::Alerts,
    money::Ledger,
    pipeline::{Pipelines, Settings},
    plan::PipelinePlan,
    trace::{Exporter, Tracer},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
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
    sources: Vec<Source>,
    moving_events: BoxFuture<'static, ()>,
}

impl Server {
    pub async fn open(config: Config, exporter: Option<Arc<dyn Exporter>>) -> anyhow::Result<Self> {
        let Config { listen, admin, keys, plan, pipelines, store, max_backlog, webhook, .. } =
            config;
        let max_body = plan.max_body;
        let board = Arc::new(Board::new(plan, Tracer { clock: Clock::system(), exporter })?);
        let fleet = match &store {
            StorePlan::Redis(url) => {
                Some(Fleet::new(url, board.upstreams().iter().map(|it| (it.name(), it.policy())))?)
            }
            _ => None,
        };
        let store = storage::open(&store).await?;
        let webhook = webhook
            .map(webhook::at)
            .transpose()
            .context("the webhook needs the system's root certificates")?;
        let bind = |key, address| {
            listener::bind(address)
                .with_context(|| format!("cannot listen on {address} (`{key}` in the config)"))
        };
        let (calls, admin) = (bind("listen", listen)?, bind("admin", admin)?);
        let mut sources = Vec::new();
        let pipelines = pipelines.into_iter().map(|(plan, topics)| {
            let failure = format!("cannot set up Kafka for the pipeline {:?}", plan.name);
            with_topics(plan, topics, &mut sources).context(failure)
        });
        let settings =
            Settings { pipelines: pipelines.collect::<Result<_, _>>()?, max_backlog, max_body };
        let ledger = Ledger::open(board.clone(), store.clone())
            .await
            .context("cannot bring the store's spend up to date")?;
        let permits = Permits::new(store.clone());
        let (pipelines, moving) = Pipelines::open(board.clone(), store, settings)
            .await
            .context("cannot read the store")?;
        let alerts = Alerts::open(pipelines.clone(), webhook, config.breaker_open_for).await;
        let membership = Membership::join(pipelines.clone(), &permits).await;
        if let Some(fleet) = &fleet {
            // The membership has logged a Redis that is away.
            let _ = fleet.sync().await;
        }
        let stopping = false.into();
        let app =
            App { board, pipelines, ledger, permits, membership, fleet, keys, max_body, stopping };
        Ok(Self {
            calls_address: calls.local_addr()?,
            admin_address: admin.local_addr()?,
            calls,
            admin,
            app: Arc::new(app),
            alerts,
            sources,
            moving_events: moving.boxed(),
        })
    }

    /// After `stop`, finishes the runs and then the calls in flight. The admin port answers until then.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { calls, admin, app, alerts, sources, moving_events, .. } = self;
        let stop = stop.shared();
        let reading = sources.into_iter().map(|source| source.read(&app.pipelines, stop.clone()));
        // The port for calls stays open meanwhile, since a stage's agent may itself call the board.
        let drained = async {
            stop.clone().await;
            app.stopping.store(true, Ordering::Relaxed);
            app.pipelines.drain().await;
        };
        let served = app.clone();
        let serving = async {
            let gateway = service_fn(move |request| gateway::handle(served.clone(), request));
            tokio::join!(listener::serve(calls, gateway, drained), join_all(reading));
            app.ledger.close().await;
            alerts.close().await;
            app.membership.leave().await;
            if let Some(fleet) = &app.fleet {
                let _ = fleet.sync().await;
            }
        };
        let sharing_breakers = async {
            match &app.fleet {
                Some(fleet) => fleet.during(pending::<()>()).await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = serving => {}
            () = sharing_breakers => {}
            () = app.membership.keep() => {}
            () = app.ledger.keep() => {}
            () = alerts.keep() => {}
            () = listener::serve(admin, TowerToHyperService::new(admin::routes(app.clone())), pending()) => {}
            () = moving_events => {}
        }
    }
}

fn with_topics(
    mut plan: PipelinePlan,
    Topics { from, to, dead_letters }: Topics,
    sources: &mut Vec<Source>,
) -> anyhow::Result<PipelinePlan> {
    sources.extend(from.map(|topic| Source::new(&plan.name, topic)).transpose()?);
    if let Some((topic, input)) = to {
        plan.outlet = Some((kafka::outlet(&topic)?, input));
    }
    plan.dead_letters = dead_letters.as_ref().map(kafka::outlet).transpose()?;
    Ok(plan)
}
