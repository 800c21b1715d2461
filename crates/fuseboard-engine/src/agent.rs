use crate::{
    Upstream,
    call::Cache,
    metrics::AgentMetrics,
    plan::{AgentPlan, Api},
};
use std::sync::Arc;

/// A name that callers use: upstreams in order of preference, and a last resort.
pub struct Agent {
    pub(crate) plan: AgentPlan,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) metrics: AgentMetrics,
}

impl Agent {
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    pub fn is_model(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.plan.api != Api::Http)
    }
}
