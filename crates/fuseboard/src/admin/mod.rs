//! The `admin` port: metrics, probes and the admin API.

mod breakers;

pub use breakers::BreakerView;

use crate::{
    keys::Keys,
    respond::{self, Dialect},
};
use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use fuseboard_engine::{Board, Code, Error};
use http::{StatusCode, header};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

const ROUTES: &str = "this port serves GET /metrics, /healthz, /readyz and /api/breakers, and POST /api/breakers/{upstream}/open and /close";

pub fn routes(board: Arc<Board>, keys: Arc<Keys>, ready: Arc<AtomicBool>) -> Router {
    let no_route = || async { ApiError(Code::NotFound.with(ROUTES)) };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/breakers", get(breakers::list))
        .route("/api/breakers/{upstream}/open", post(breakers::open))
        .route("/api/breakers/{upstream}/close", post(breakers::close))
        .with_state(board)
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
        .layer(from_fn_with_state(keys, require_key))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(ready))
}

struct ApiError(Error);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        respond::error(Dialect::Plain, &self.0).map(Into::into)
    }
}

async fn require_key(
    State(keys): State<Arc<Keys>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    keys.admit_admin(request.headers()).map_err(ApiError)?;
    Ok(next.run(request).await)
}

/// Open breakers do not make a board unready: it is needed most then.
async fn readiness(State(ready): State<Arc<AtomicBool>>) -> (StatusCode, &'static str) {
    if ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    }
}

async fn metrics(State(board): State<Arc<Board>>) -> Response {
    match board.metrics() {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
            .into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
