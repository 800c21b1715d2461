//! The `admin` port: metrics, probes and the admin API.

mod breakers;
mod dead_letters;
mod events;
mod parameters;
mod pipelines;
mod spend;

pub use breakers::BreakerView;
pub use dead_letters::GroupView;
pub use pipelines::{Counts, PipelineView, StoreView};
pub use spend::{BudgetView, SpendView};

use crate::{
    app::App,
    respond::{self, Dialect},
};
use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use fuseboard_engine::{Code, Error};
use http::{StatusCode, header};
use serde::Serialize;
use std::sync::{Arc, atomic::Ordering};

const ROUTES: &str = "no such route or method; this port serves /metrics, /healthz, /readyz, /api/breakers, \
    /api/store, /api/spend, /api/budgets, /api/pipelines, /api/events and /api/dead-letters";

type Shared = State<Arc<App>>;
type Answer = Result<Response, ApiError>;

pub fn routes(app: Arc<App>) -> Router {
    let no_route = || async { ApiError(Code::NotFound.with(ROUTES)) };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/breakers", get(breakers::list))
        .route("/api/breakers/{upstream}/open", post(breakers::switch::<true>))
        .route("/api/breakers/{upstream}/close", post(breakers::switch::<false>))
        .route("/api/store", get(pipelines::store))
        .route("/api/spend", get(spend::list))
        .route("/api/budgets", get(spend::budgets))
        .route("/api/pipelines", get(pipelines::list))
        .route("/api/pipelines/{pipeline}/pause", post(pipelines::switch::<true>))
        .route("/api/pipelines/{pipeline}/resume", post(pipelines::switch::<false>))
        .route("/api/events", get(events::list))
        .route("/api/events/discard", post(events::discard))
        .route("/api/events/{id}", get(events::show))
        .route("/api/events/{id}/result", get(events::result))
        .route("/api/events/{id}/replaced/{number}", get(events::replaced))
        .route("/api/dead-letters", get(dead_letters::list))
        .route("/api/dead-letters/summary", get(dead_letters::summary))
        .route("/api/dead-letters/replay", post(dead_letters::replay))
        .route("/api/dead-letters/discard", post(dead_letters::discard))
        .route("/api/dead-letters/{id}", delete(dead_letters::discard_one))
        .route("/api/dead-letters/{id}/input", get(dead_letters::input))
        .route("/api/dead-letters/{id}/replay", post(dead_letters::replay_one))
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
        .layer(from_fn_with_state(app.clone(), require_key))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(app)
}

struct ApiError(Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        respond::error(Dialect::Plain, &self.0).map(Into::into)
    }
}

fn json(body: &impl Serialize) -> Answer {
    Ok(respond::json(body).map(Into::into))
}

fn counted(count: u64) -> Answer {
    json(&serde_json::json!({"count": count}))
}

fn stored(body: fuseboard_store::Body) -> Answer {
    Ok(respond::stored(body).map(Into::into))
}

async fn require_key(State(app): Shared, request: Request, next: Next) -> Answer {
    app.keys.admit_admin(request.headers())?;
    Ok(next.run(request).await)
}

/// Open breakers and a failing store do not make a board unready: it is needed most then.
async fn readiness(State(app): Shared) -> (StatusCode, &'static str) {
    if app.stopping.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(app): Shared) -> Response {
    // A store that cannot be read must not hide the breakers.
    let overview = app.pipelines.overview().await;
    let store_is_up = overview.is_ok() && app.store_error().is_none();
    match app.board.metrics(&overview.unwrap_or_default(), store_is_up) {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
            .into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
