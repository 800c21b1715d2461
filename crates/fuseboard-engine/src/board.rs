use crate::{
    Agent, Upstream,
    call::Cache,
    metrics::{Metrics, render_events},
    pipeline::Overview,
    plan::{Plan, UpstreamPlan},
    upstream::{Dial, Network},
};
use fuseboard_core::InvalidSetting;
use std::{collections::BTreeMap, io, sync::Arc};

/// Every upstream and agent of one config.
pub struct Board {
    upstreams: Vec<Arc<Upstream>>,
    agents: BTreeMap<String, Arc<Agent>>,
    metrics: Metrics,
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
    pub fn new(plan: Plan) -> Result<Self, StartError> {
        let network = Network::new(&plan.upstreams).map_err(StartError::Roots)?;
        Self::with_dial(plan, |upstream| network.dial(upstream))
    }

    pub(crate) fn with_dial(
        plan: Plan,
        dial: impl Fn(&UpstreamPlan) -> Dial,
    ) -> Result<Self, StartError> {
        let metrics = Metrics::new()?;
        let mut upstreams = Vec::new();
        for upstream in plan.upstreams {
            let (dial, metrics) = (dial(&upstream), metrics.of_upstream(&upstream.name));
            upstreams.push(Arc::new(Upstream::new(upstream, plan.max_body, dial, metrics)?));
        }
        let cache = Arc::new(Cache::new(plan.max_cache));
        let agents = plan.agents.into_iter().map(|plan| {
            let agent = Agent {
                upstreams: plan
                    .upstreams
                    .iter()
                    .filter_map(|&index| upstreams.get(index).cloned())
                    .collect(),
                cache: cache.clone(),
                metrics: metrics.of_agent(&plan.name),
                plan,
            };
            (agent.name().to_owned(), Arc::new(agent))
        });
        Ok(Self { agents: agents.collect(), upstreams, metrics })
    }

    pub fn agent(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(name)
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
        let breakers =
            self.upstreams.iter().map(|upstream| (upstream.name(), upstream.breaker().state()));
        Ok(self.metrics.render(breakers)? + &render_events(pipelines, store_is_up)?)
    }
}
