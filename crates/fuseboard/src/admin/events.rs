use super::{Answer, Shared, counted, json, parameters::Parameters, stored};
use axum::extract::{Path, RawQuery, State};
use std::time::Duration;

pub(super) async fn list(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let Parameters { query, after, limit, .. } =
        Parameters::read(&app, text, &["state", "limit", "after"]).await?;
    json(&app.pipelines.list(query, after, limit).await?)
}

pub(super) async fn discard(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let Parameters { query, dry_run, .. } =
        Parameters::read(&app, text, &["state", "dry_run"]).await?;
    counted(app.pipelines.discard(query, dry_run).await?)
}

pub(super) async fn show(State(app): Shared, Path(id): Path<String>) -> Answer {
    json(&app.pipelines.event(&id, Duration::ZERO).await?)
}

pub(super) async fn result(State(app): Shared, Path(id): Path<String>) -> Answer {
    stored(app.pipelines.result(&id).await?)
}

pub(super) async fn replaced(
    State(app): Shared,
    Path((id, number)): Path<(String, String)>,
) -> Answer {
    stored(app.pipelines.replaced_input(&id, number.parse().unwrap_or(0)).await?)
}
