use crate::{
    Agent, Clock, Upstream,
    call::Cache,
    metrics::{Metrics, Readings},
    money::{Account, Counter},
    pipeline::Overview,
    plan::{Plan, UpstreamPlan},
    trace::Tracer,
    upstream::{Dial, Network},
};
use fuseboard_core::InvalidSetting;
use std::{collections::BTreeMap, io, sync::Arc};

/// Every upstream and agent of one config.
pub struct Board {
    upstreams: Vec<Arc<Upstream>>,
    agents: BTreeMap<String, Arc<Agent>>,
    pub(crate) metrics: Metrics,
    pub(crate) counter: Arc<Counter>,
    pub(crate) tracer: Tracer,
    pub clock: Clock,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("an upstream uses https, but the system's root certificates cannot be loaded: {0}")]
    Roots(io::Error),
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

impl Board {
    pub fn new(plan: Plan, tracer: Tracer) -> Result<Self, StartError> {
        let network = Network::new(&plan.upstreams).map_err(StartError::Roots)?;
        Self::with_dial(plan, tracer, |upstream| network.dial(upstream))
    }

    pub(crate) fn with_dial(
        plan: Plan,
        tracer: Tracer,
        dial: impl Fn(&UpstreamPlan) -> Dial,
    ) -> Result<Self, StartError> {
        let metrics = Metrics::new()?;
        let (mut upstreams, memory) = (Vec::new(), Arc::default());
        for upstream in plan.upstreams {
            let (dial, metrics) = (dial(&upstream), metrics.of_upstream(&upstream.name));
            upstreams.push(Arc::new(Upstream::new(
                upstream,
                plan.max_body,
                dial,
                metrics,
                &memory,
            )?));
        }
        let cache = Arc::new(Cache::new(plan.max_cache));
        let counter = Arc::<Counter>::default();
        let agents = plan.agents.into_iter().map(|plan| {
            let upstreams: Vec<Arc<Upstream>> =
                plan.upstreams.iter().filter_map(|&index| upstreams.get(index).cloned()).collect();
            let models = upstreams.iter().filter(|upstream| upstream.model.is_some());
            let names: Vec<String> = upstreams.iter().map(|it| it.name().into()).collect();
            let account =
                || Account::new(&plan.name, names.clone(), plan.budget, counter.clone()).into();
            let agent = Agent {
                account: models.clone().next().map(|_| account()),
                models: models.map(|it| metrics.of_model(&plan.name, it.name())).collect(),
                upstreams,
                cache: cache.clone(),
                metrics: metrics.of_agent(&plan.name, &names),
                tracer: tracer.clone(),
                plan,
            };
            (agent.name().to_owned(), Arc::new(agent))
        });
        Ok(Self {
            agents: agents.collect(),
            upstreams,
            metrics,
            counter,
            clock: tracer.clock,
            tracer,
        })
    }

    /// The agent of this name, or else the one with the longest prefix that matches it.
    pub fn agent(&self, name: &str) -> Option<&Arc<Agent>> {
        let matches = |agent: &&Arc<Agent>| agent.prefix().is_some_and(|it| name.starts_with(it));
        let by_prefix = || self.agents().filter(matches).max_by_key(|agent| agent.name().len());
        self.agents.get(name).or_else(by_prefix)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.values()
    }

    /// In the order of the config.
    pub fn upstreams(&self) -> &[Arc<Upstream>] {
        &self.upstreams
    }

    /// Prometheus's text format.
    pub fn metrics(&self, pipelines: &[Overview], store_is_up: bool) -> prometheus::Result<String> {
        let readings = Readings::new();
        readings.breakers(&self.upstreams)?;
        readings.money(&self.agents().collect::<Vec<_>>(), self.clock.now())?;
        readings.events(pipelines, store_is_up)?;
        Ok(self.metrics.render()? + &readings.render()?)
    }
}
