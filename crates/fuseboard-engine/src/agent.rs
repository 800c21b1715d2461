use crate::{
    Call, Payload, Upstream,
    call::Cache,
    headers::{API_KEYS, is_credential},
    metrics::AgentMetrics,
    plan::{AgentPlan, Api},
};
use fuseboard_store::{Bodies, Body};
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

    /// What a model agent is asked when it is given a plain body.
    pub fn prompt(
        &self,
        input: Body,
        earlier: &Bodies,
        max_body: usize,
    ) -> Result<Payload, String> {
        let chat = self.plan.prompting.request(self.name(), &input, earlier, max_body)?;
        Ok(Payload::Prompt { input, chat })
    }

    /// A call whose credentials would have to be stored with it is never queued.
    pub(crate) fn may_queue(&self, call: &Call) -> bool {
        let replaced =
            || self.upstreams.iter().all(|upstream| upstream.target.supplied.credentials);
        self.plan.queue
            && !matches!(call.payload, Payload::Chat(_))
            && call
                .headers
                .keys()
                .filter(|name| is_credential(name))
                .all(|name| API_KEYS.contains(name) && replaced())
    }

    pub fn is_model(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.plan.api != Api::Http)
    }
}
