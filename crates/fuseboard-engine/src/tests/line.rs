//! A pipeline `p` on the simulated clock, with a real store. It has a stage for each upstream.

use super::*;
use crate::{
    pipeline::{Query, Shown, View},
    plan::{Input, PipelinePlan, StagePlan},
};
use tokio::task::JoinHandle;

pub const MINUTE: Duration = Duration::from_secs(60);

/// An upstream whose behaviour a test can change.
#[derive(Clone)]
pub struct Service {
    /// What it does with everything. Without it, it goes by the payload.
    pub outage: Arc<Mutex<Option<Act>>>,
    pub seen: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Service {
    pub fn new() -> Self {
        Self { outage: Arc::default(), seen: Arc::default() }
    }

    pub fn set(&self, outage: Option<Act>) {
        *self.outage.lock() = outage;
    }

    /// The requests since the last look.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.seen.lock()).into_iter().map(|(_, body)| body).collect()
    }

    /// Answers with its input and a `+`, after a second.
    fn script(&self) -> Vec<Act> {
        let Self { outage, seen } = self.clone();
        vec![Act::By(Arc::new(move |body| {
            seen.lock().extend((!body.is_empty()).then(|| (Instant::now(), body.to_owned())));
            outage.lock().clone().unwrap_or_else(|| match body.trim_end_matches('+') {
                "hang" => Act::Hang,
                "crash" => Act::Reset,
                "bad" => status(422),
                _ => Act::Answer(200, vec![], vec![(1, format!("{body}+"))]),
            })
        }))]
    }
}

pub struct Line {
    pub rig: Rig,
    pub pipelines: Arc<Pipelines>,
    pub store: Arc<TestStore>,
    working: JoinHandle<()>,
    clock: Clock,
    folder: tempfile::TempDir,
}

type Adjust<'a> = &'a dyn Fn(&mut Plan, &mut PipelinePlan);

impl Line {
    pub async fn start(services: &[&Service], adjust: Adjust<'_>) -> Self {
        fastrand::seed(1);
        Self::open(
            tempfile::tempdir().unwrap(),
            Clock::simulated(1_800_000_000_000),
            services,
            adjust,
        )
        .await
    }

    /// As after `kill -9`.
    pub async fn restart(self, services: &[&Service], adjust: Adjust<'_>) -> Self {
        let Self { rig, pipelines, store, working, clock, folder } = self;
        working.abort();
        drop((working.await, rig, pipelines));
        while Arc::strong_count(&store) > 1 {
            sleep(Duration::from_millis(1)).await;
        }
        drop(store);
        Self::open(folder, clock, services, adjust).await
    }

    async fn open(
        folder: tempfile::TempDir,
        clock: Clock,
        services: &[&Service],
        adjust: Adjust<'_>,
    ) -> Self {
        let names: Vec<String> = ('a'..).take(services.len()).map(String::from).collect();
        let stage = |name: &String| StagePlan {
            name: name.clone(),
            agent: name.clone(),
            input: Input::Previous,
        };
        let mut pipeline = PipelinePlan::new("p".into(), names.iter().map(stage).collect());
        let rig = rig(services.iter().map(|service| service.script()).collect(), |plan| {
            plan.agents
                .extend(names.iter().enumerate().map(|(index, name)| agent(name, vec![index])));
            adjust(plan, &mut pipeline);
        });
        let store = TestStore::new(Embedded::open(folder.path()).unwrap());
        let settings =
            Settings { pipelines: vec![pipeline], max_backlog: 1 << 20, max_body: 4096, clock };
        let (pipelines, work) =
            Pipelines::open(rig.board.clone(), store.clone(), settings).await.unwrap();
        Self { rig, pipelines, store, working: tokio::spawn(work), clock, folder }
    }

    pub async fn send(&self, body: &str) -> String {
        self.pipelines
            .accept("p", None, &HeaderMap::new(), body.to_owned().into())
            .await
            .unwrap()
            .id
    }

    pub async fn send_all(&self, bodies: impl IntoIterator<Item = String>) {
        futures_util::future::join_all(bodies.into_iter().map(async |body| self.send(&body).await))
            .await;
    }

    pub async fn event(&self, id: &str) -> View {
        self.pipelines.event(id, Duration::ZERO).await.unwrap()
    }

    pub async fn ended(&self, id: &str) -> View {
        self.pipelines.event(id, MINUTE * 60).await.unwrap()
    }

    pub async fn dead(&self) -> Vec<View> {
        self.pipelines
            .list(Query { state: Some(Shown::Dead), ..Query::default() }, 0, 1000)
            .await
            .unwrap()
            .items
    }

    /// Such as `2 parked at a, 1 done at b`.
    pub async fn summary(&self) -> String {
        let stages = self.pipelines.overview().await.unwrap().remove(0).stages;
        let counts = stages.iter().flat_map(|stage| {
            Shown::ALL.into_iter().zip(stage.events).map(move |count| (stage, count))
        });
        let parts = counts
            .filter(|(_, count)| count.1 > 0)
            .map(|(stage, (state, n))| format!("{n} {} at {}", state.as_str(), stage.name));
        parts.collect::<Vec<_>>().join(", ")
    }
}

pub fn good(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

pub fn kinds(event: &View) -> String {
    event.history.iter().map(|entry| entry["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}
