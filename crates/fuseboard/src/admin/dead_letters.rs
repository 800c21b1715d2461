use super::{Answer, Shared, counted, json, parameters::Parameters, stored};
use crate::{app::App, intake::read_body};
use axum::extract::{Path, RawQuery, Request, State};
use fuseboard_engine::{Code, Error, body, pipeline::Shown};
use fuseboard_store::Group;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct GroupView {
    pub pipeline: String,
    pub stage: String,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub count: u64,
}

async fn read(app: &App, text: Option<String>, also: &[&str]) -> Result<Parameters, Error> {
    let mut parameters = Parameters::read(app, text, also).await?;
    parameters.query.state = Some(Shown::Dead);
    Ok(parameters)
}

pub(super) async fn list(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let Parameters { query, after, limit, .. } = read(&app, text, &["limit", "after"]).await?;
    json(&app.pipelines.list(query, after, limit).await?)
}

pub(super) async fn summary(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let groups = app.pipelines.groups(read(&app, text, &[]).await?.query).await?;
    let view = |Group { queue, reason, error, events }| GroupView {
        pipeline: queue.pipeline,
        stage: queue.stage,
        reason,
        error,
        count: events,
    };
    json(&groups.into_iter().map(view).collect::<Vec<_>>())
}

pub(super) async fn replay(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let Parameters { query, dry_run, .. } = read(&app, text, &["dry_run"]).await?;
    counted(app.pipelines.replay(query, dry_run).await?)
}

pub(super) async fn discard(State(app): Shared, RawQuery(text): RawQuery) -> Answer {
    let Parameters { query, dry_run, .. } = read(&app, text, &["dry_run"]).await?;
    counted(app.pipelines.discard(query, dry_run).await?)
}

pub(super) async fn input(State(app): Shared, Path(id): Path<String>) -> Answer {
    stored(app.pipelines.input(&id).await?)
}

pub(super) async fn replay_one(
    State(app): Shared,
    Path(id): Path<String>,
    request: Request,
) -> Answer {
    let (head, body) = request.into_parts();
    refuse_parameters(head.uri.query())?;
    let mut edit = body::described(read_body(body, app.max_body).await?, &head.headers);
    // curl says this of any body, unless told otherwise.
    edit.content_type.take_if(|content_type| content_type == "application/x-www-form-urlencoded");
    app.pipelines.replay_one(&id, Some(edit).filter(|edit| !edit.bytes.is_empty())).await?;
    counted(1)
}

pub(super) async fn discard_one(
    State(app): Shared,
    Path(id): Path<String>,
    RawQuery(text): RawQuery,
) -> Answer {
    refuse_parameters(text.as_deref())?;
    app.pipelines.discard_one(&id).await?;
    counted(1)
}

/// A `dry_run` that was ignored would do the real thing.
fn refuse_parameters(text: Option<&str>) -> Result<(), Error> {
    text.is_none_or(str::is_empty)
        .then_some(())
        .ok_or_else(|| Code::BadRequest.with("this route takes no parameters"))
}
