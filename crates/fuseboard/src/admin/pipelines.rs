use super::{Answer, Shared, json};
use axum::extract::{Path, State};
use fuseboard_engine::pipeline::Overview;
use fuseboard_store::Switch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize)]
pub struct PipelineView {
    #[serde(flatten)]
    pub all: Counts,
    pub paused: bool,
    pub oldest_event_age_seconds: f64,
    pub stages: Vec<Counts>,
    /// By `from`, `to` and `dead_letters`: why that topic is not working on this board.
    #[serde(default)]
    pub topic_errors: BTreeMap<String, String>,
}

/// Of a pipeline, or of one stage.
#[derive(Deserialize, Serialize)]
pub struct Counts {
    pub name: String,
    pub queued: u64,
    pub running: u64,
    pub parked: u64,
    pub done: u64,
    pub dead: u64,
    pub discarded: u64,
}

impl Counts {
    fn new(name: String, [queued, running, parked, done, dead, discarded]: [u64; 6]) -> Self {
        Self { name, queued, running, parked, done, dead, discarded }
    }
}

impl From<Overview> for PipelineView {
    fn from(Overview { name, paused, oldest, stages, topics }: Overview) -> Self {
        let all = Counts::new(
            name,
            std::array::from_fn(|state| stages.iter().map(|stage| stage.events[state]).sum()),
        );
        let stages =
            stages.into_iter().map(|stage| Counts::new(stage.name, stage.events)).collect();
        let topic_errors =
            topics.into_iter().filter_map(|(key, why)| Some((key.into(), why?))).collect();
        Self { all, paused, oldest_event_age_seconds: oldest.as_secs_f64(), stages, topic_errors }
    }
}

#[derive(Deserialize, Serialize)]
pub struct StoreView {
    /// Why its latest write failed.
    pub error: Option<String>,
    /// How many share it, if it is Redis and can be reached.
    pub boards: Option<usize>,
}

pub(super) async fn store(State(app): Shared) -> Answer {
    let boards = app.fleet.as_ref().and(app.membership.boards().ok());
    json(&StoreView { error: app.store_error().map(|error| error.0), boards })
}

pub(super) async fn list(State(app): Shared) -> Answer {
    json(&app.pipelines.overview().await?.into_iter().map(PipelineView::from).collect::<Vec<_>>())
}

pub(super) async fn switch<const PAUSED: bool>(
    State(app): Shared,
    Path(name): Path<String>,
) -> Answer {
    app.require_pipeline(&name)?;
    app.pipelines.set(Switch::Paused(name.clone()), PAUSED).await?;
    json(
        &app.pipelines
            .overview()
            .await?
            .into_iter()
            .find(|it| it.name == name)
            .map(PipelineView::from),
    )
}
