use super::{Answer, Shared, json};
use axum::extract::{Path, State};
use fuseboard_engine::pipeline::Overview;
use fuseboard_store::Switch;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct PipelineView {
    #[serde(flatten)]
    pub all: Counts,
    pub paused: bool,
    pub oldest_event_age_seconds: f64,
    pub stages: Vec<Counts>,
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
    fn from(Overview { name, paused, oldest, stages }: Overview) -> Self {
        let all = Counts::new(
            name,
            std::array::from_fn(|state| stages.iter().map(|stage| stage.events[state]).sum()),
        );
        let stages =
            stages.into_iter().map(|stage| Counts::new(stage.name, stage.events)).collect();
        Self { all, paused, oldest_event_age_seconds: oldest.as_secs_f64(), stages }
    }
}

#[derive(Deserialize, Serialize)]
pub struct StoreView {
    /// Why its latest write failed.
    pub error: Option<String>,
}

pub(super) async fn store(State(app): Shared) -> Answer {
    json(&StoreView { error: app.store_error().map(|error| error.0) })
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
