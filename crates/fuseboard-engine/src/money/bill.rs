//! The money for one attempt at a model.

use super::{Purse, Shortfall};
use crate::Agent;
use fuseboard_llm::{Report, Request, Route, Usage};
use fuseboard_store::{Cost, Tally, Usd};
use std::sync::Arc;

/// Who pays for a call.
pub(crate) struct Payer {
    pub(crate) agent: Arc<Agent>,
    pub(crate) caller: Option<Arc<str>>,
    pub(crate) purse: Option<Arc<Purse>>,
}

/// Why an attempt may not be made.
pub(crate) enum Denial {
    Short(Shortfall),
    Unpriced,
}

/// It holds its reservations until it is settled, which its owner does on drop.
pub(crate) struct Bill {
    /// Among the agent's.
    upstream: usize,
    /// Set if the upstream has no `model` of its own.
    callers_model: Option<String>,
    input: u64,
    worst: Usd,
    pub(crate) is_granted: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Billed {
    pub(crate) usage: Usage,
    pub(crate) is_estimate: bool,
    pub(crate) cost: Cost,
}

impl Bill {
    /// `None` for what costs nothing: a service, or a count of tokens.
    pub(crate) fn open(
        payer: &Payer,
        upstream: usize,
        request: Option<&Request>,
    ) -> Result<Option<Self>, Denial> {
        let Payer { agent, purse, .. } = payer;
        let (at, request) =
            (&agent.upstreams[upstream], request.filter(|it| it.route() != Route::CountTokens));
        let (Some(request), Some(pricing), Some(account)) = (request, &at.pricing, &agent.account)
        else {
            return Ok(None);
        };
        let callers_model = at.plan.model.is_none().then(|| request.model().to_owned());
        let input = request.input_estimate();
        let mut bill = Self { upstream, callers_model, input, worst: Usd::ZERO, is_granted: true };
        if !agent.plan.budget.is_some_and(|it| it.enforce)
            && !purse.as_ref().is_some_and(|it| it.has_limit())
        {
            return Ok(Some(bill));
        }
        let now = agent.tracer.clock.now();
        let tier = request.costly_tier().unwrap_or_default();
        let rates = pricing.rates(bill.model(agent), tier, input, now).ok_or(Denial::Unpriced)?;
        bill.worst = rates.cost(request.worst_usage(input));
        purse.iter().try_for_each(|purse| purse.reserve(bill.worst)).map_err(Denial::Short)?;
        bill.is_granted = account.reserve(upstream, bill.worst, now).map_err(|shortfall| {
            purse.iter().for_each(|purse| purse.settle(bill.worst, Cost::default()));
            Denial::Short(shortfall)
        })?;
        Ok(Some(bill))
    }

    pub(crate) async fn await_grant(&mut self, agent: &Agent) -> Result<(), Shortfall> {
        if let Some(account) = &agent.account {
            account
                .await_grant(&agent.counter, self.upstream, self.worst, agent.tracer.clock)
                .await?;
        }
        self.is_granted = true;
        Ok(())
    }

    /// `report` is `None` if the upstream cannot have charged for the attempt.
    pub(crate) fn settle(
        self,
        Payer { agent, caller, purse }: &Payer,
        report: Option<&Report>,
    ) -> Option<Billed> {
        let (account, pricing) =
            agent.account.as_ref().zip(agent.upstreams[self.upstream].pricing.as_ref())?;
        let now = agent.tracer.clock.now();
        let billed = report.map(|report| {
            let reported = report.final_usage();
            let usage = reported.unwrap_or_else(|| report.estimate(self.input));
            // An alias or a deployment is billed as the model that answered.
            let mut models =
                [&report.model, self.model(agent)].into_iter().filter(|it| !it.is_empty());
            let rates =
                models.find_map(|it| pricing.rates(it, &report.service_tier, usage.input, now));
            let (usd, is_estimate) = (rates.unwrap_or_default().cost(usage), reported.is_none());
            let estimated = if is_estimate { usd } else { Usd::ZERO };
            Billed {
                usage,
                is_estimate,
                cost: Cost { usd, estimated, unpriced: rates.is_none().into() },
            }
        });
        let cost = billed.map(|it| it.cost).unwrap_or_default();
        purse.iter().for_each(|purse| purse.settle(self.worst, cost));
        let payee = (agent.upstreams[self.upstream].shared_name.clone(), caller.clone());
        let tally = billed.map(|it| (payee, it.tally()));
        account.settle((self.worst, self.is_granted), tally, now);
        agent.models[self.upstream].count(report.and_then(|it| it.usage), cost);
        billed
    }

    fn model<'a>(&'a self, agent: &'a Agent) -> &'a str {
        let configured = agent.upstreams[self.upstream].plan.model.as_deref();
        configured.or(self.callers_model.as_deref()).unwrap_or_default()
    }
}

impl Billed {
    fn tally(self) -> Tally {
        let Usage { input, output, cache_read, cache_write, reasoning, .. } = self.usage;
        Tally { calls: 1, input, output, cache_read, cache_write, reasoning, cost: self.cost }
    }
}
