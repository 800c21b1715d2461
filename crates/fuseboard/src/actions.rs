//! What a person can do to a running board, by the API, the console or a signal, and the record of it.

use crate::{app::App, live::Live};
use fuseboard_engine::{
    Code, Error,
    pipeline::{Most, Query},
    timestamp,
};
use fuseboard_store::{Body, Switch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const LONGEST_TEXT: usize = 1000;

pub enum Action {
    Breaker { upstream: String, open: bool },
    Pipeline { name: String, paused: bool },
    Replay { id: String, edit: Option<Body> },
    Discard { id: String },
    ReplayAll(Query, Most),
    DiscardAll(Query, Most),
    Reload,
}

/// Who acts.
pub struct Person {
    /// `api`, `console` or `signal`.
    pub through: &'static str,
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Done {
    /// Of the events changed.
    pub count: Option<u64>,
    pub warnings: Vec<String>,
}

/// Something that a person did.
#[derive(Deserialize, JsonSchema, Serialize)]
#[schemars(rename = "Action")]
pub struct Recorded {
    pub at: String,
    /// `open`, `close`, `pause`, `resume`, `replay`, `edit_and_replay`, `discard` or `reload`.
    pub action: String,
    /// A name, an event's id, or a filter.
    pub target: String,
    /// Of the events changed.
    pub count: Option<u64>,
    /// `api`, `console` or `signal`.
    pub through: String,
    /// The name that the person gave, which nothing checks.
    pub by: Option<String>,
    /// Why it failed.
    pub error: Option<String>,
}

impl Action {
    pub async fn take(self, live: &Live, person: Person) -> Result<Done, Error> {
        if let Self::ReplayAll(_, Most::OnlyCount) | Self::DiscardAll(_, Most::OnlyCount) = self {
            return self.perform(live).await;
        }
        // A person who hangs up must not leave it half done, or done and not on record.
        let live = live.clone();
        let taken = tokio::spawn(async move {
            let ((action, target), app) = (self.words(), live.app());
            let done = self.perform(&live).await;
            // A slip of a name did nothing.
            if !done.as_ref().is_err_and(|error| error.code == Code::NotFound) {
                record(&app, action, target, person, &done).await;
            }
            done
        });
        taken.await.map_err(|_| Code::StoreUnavailable.with("the board is stopping"))?
    }

    async fn perform(self, live: &Live) -> Result<Done, Error> {
        let (app, mut done) = (live.app(), Done::default());
        match self {
            Self::Breaker { upstream, open } => set_breaker(&app, upstream, open).await?,
            Self::Pipeline { name, paused } => {
                app.require_pipeline(&name)?;
                app.pipelines.set(Switch::Paused(name), paused).await?;
            }
            Self::Replay { id, edit } => {
                done.count = app.pipelines.replay_one(&id, edit).await.map(|()| Some(1))?
            }
            Self::Discard { id } => {
                done.count = app.pipelines.discard_one(&id).await.map(|()| Some(1))?
            }
            Self::ReplayAll(query, most) => {
                done.count = Some(app.pipelines.replay(query, most).await?)
            }
            Self::DiscardAll(query, most) => {
                done.count = Some(app.pipelines.discard(query, most).await?)
            }
            Self::Reload => {
                let refusal =
                    |error| Code::BadRequest.with(format!("{error:#}\nthe old config runs on"));
                done.warnings = live.reload().await.map_err(refusal)?;
                done.warnings
                    .iter()
                    .for_each(|warning| tracing::warn!("{}", warning.escape_debug()));
            }
        }
        Ok(done)
    }

    fn words(&self) -> (&'static str, String) {
        match self {
            Self::Breaker { upstream, open } => {
                (if *open { "open" } else { "close" }, upstream.clone())
            }
            Self::Pipeline { name, paused } => {
                (if *paused { "pause" } else { "resume" }, name.clone())
            }
            Self::Replay { id, edit: None } => ("replay", id.clone()),
            Self::Replay { id, .. } => ("edit_and_replay", id.clone()),
            Self::Discard { id } => ("discard", id.clone()),
            Self::ReplayAll(query, _) => ("replay", filter_text(query)),
            Self::DiscardAll(query, _) => ("discard", filter_text(query)),
            Self::Reload => ("reload", "the config".into()),
        }
    }
}

async fn set_breaker(app: &App, name: String, open: bool) -> Result<(), Error> {
    let upstream = app.upstream(&name)?;
    let Some(fleet) = &app.fleet else {
        return app.pipelines.set(Switch::ForcedOpen(name), open).await;
    };
    upstream.set_forced_open(open);
    fleet.sync().await.map_err(|error| {
        let so_far = "it is in effect on this board, and will reach the others once Redis is back";
        Code::StoreUnavailable.with(format!("{so_far}: {error}"))
    })
}

/// In the log too, which is all there is while the store fails.
async fn record(
    app: &App,
    action: &str,
    target: String,
    person: Person,
    done: &Result<Done, Error>,
) {
    let short = |text: &str| text.chars().take(LONGEST_TEXT).collect::<String>();
    let (count, error) = match done {
        Ok(done) => (done.count, None),
        Err(error) => (None, Some(short(&error.message))),
    };
    let (through, by, target) = (person.through, person.name.as_deref().map(short), short(&target));
    match &error {
        None => tracing::info!(action, of = target, count, through, by, "a person acted"),
        Some(error) => {
            tracing::error!(action, of = target, through, by, error, "a person's action failed")
        }
    }
    let (at, action, through) = (timestamp(app.board.clock.now()), action.into(), through.into());
    let line = serde_json::to_string(&Recorded { at, action, target, count, through, by, error });
    let _ = app.pipelines.store.add_action(line.unwrap_or_default()).await;
}

/// The latest first.
pub async fn recorded(app: &App, skip: usize, limit: usize) -> Result<Vec<Recorded>, Error> {
    let lines = app.pipelines.store.actions(skip, limit).await?;
    Ok(lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// As the query of a route.
pub fn filter_pairs(
    Query { pipeline, stage, state, reason, error, meta }: &Query,
) -> Vec<(String, &str)> {
    let named = [("pipeline", pipeline), ("stage", stage), ("reason", reason), ("error", error)];
    let named =
        named.into_iter().filter_map(|(name, value)| Some((name.into(), value.as_deref()?)));
    let meta = meta.iter().map(|(name, value)| (format!("meta.{name}"), value.as_str()));
    state
        .map(|state| ("state".into(), state.as_str()))
        .into_iter()
        .chain(named)
        .chain(meta)
        .collect()
}

fn filter_text(query: &Query) -> String {
    let pairs: Vec<_> =
        filter_pairs(query).iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { "every event".into() } else { pairs.join(", ") }
}
