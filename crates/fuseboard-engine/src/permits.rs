//! Lends an upstream's breaker and bulkhead to work that the board cannot proxy.

use crate::{Code, Error, Upstream, call::refusal};
use fuseboard_core::{Judgement, Verdict, policy::Attempt};
use fuseboard_store::{Peers, Store};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep},
};
use uuid::Uuid;

const BETWEEN_PULSES: Duration = Duration::from_secs(2);
const REPORTED: &str = "a permit's holder said so";

/// There are never more than the bulkheads have slots.
pub struct Permits {
    store: Arc<dyn Store>,
    /// By id and upstream.
    lent: Mutex<HashMap<(String, String), Lent>>,
    /// Permits lent until then may have been out while the board was cut off from its fleet.
    excused_until: Mutex<Option<Instant>>,
}

struct Lent {
    upstream: Arc<Upstream>,
    attempt: Attempt,
    began: Instant,
    timer: AbortHandle,
}

impl Permits {
    pub fn new(store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { store, lent: Mutex::default(), excused_until: Mutex::default() })
    }

    /// Returns its id. In a fleet that ends with this board's name, since the report may go to another.
    pub async fn lend(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<String, Error> {
        let policy = &upstream.policy;
        if let Some(hint) = policy.throttled_for().filter(|_| policy.breaker().check().is_ok()) {
            return Err(refusal::throttled(upstream, hint));
        }
        let attempt = policy.attempts().admit().await.map_err(|it| refusal::of(upstream, it))?;
        let id =
            format!("{}{}", Uuid::new_v4().simple(), self.store.peers().map_or("", Peers::board));
        let (key, limit) = ((id.clone(), upstream.name().to_owned()), upstream.timeout());
        let (this, expiring, mut lent) = (self.clone(), key.clone(), self.lent.lock());
        let timer = tokio::spawn(async move {
            let began = Instant::now();
            sleep(limit).await;
            if *this.excused_until.lock() >= Some(began) {
                this.lent.lock().remove(&expiring);
            }
            this.settle(&expiring, Verdict::Timeout.into(), "a permit was not reported in time");
        });
        let (upstream, timer) = (upstream.clone(), timer.abort_handle());
        lent.insert(key, Lent { upstream, attempt, began: Instant::now(), timer });
        Ok(id)
    }

    pub async fn report(&self, upstream: &Upstream, id: &str, it: Judgement) -> Result<(), Error> {
        let lender = id.get(uuid::fmt::Simple::LENGTH..).unwrap_or_default();
        let is_known = match self.store.peers().filter(|peers| peers.board() != lender) {
            Some(peers) if id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                let hint = it.hint.unwrap_or_default().as_millis();
                peers
                    .tell(lender, &format!("{id} {} {hint} {}", it.verdict, upstream.name()))
                    .await?
            }
            _ => self.settle(&(id.into(), upstream.name().into()), it, REPORTED),
        };
        let unknown = "there is no such permit; it was reported already, or has timed out";
        is_known.then_some(()).ok_or_else(|| Code::NotFound.with(unknown))
    }

    /// A report may have gone to a board that could not pass it on, so the permits now out prove nothing
    /// by running out.
    pub(crate) fn excuse_silence(&self) {
        *self.excused_until.lock() = Some(Instant::now() + BETWEEN_PULSES);
    }

    /// A report that another board has passed on.
    pub(crate) fn hear(&self, line: &str) {
        if let [id, verdict, hint, upstream] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
            && let Some(&verdict) = Verdict::ALL.iter().find(|it| it.as_str() == verdict)
        {
            let hint = Duration::from_millis(hint.parse().unwrap_or_default());
            self.settle(
                &(id.into(), upstream.into()),
                Judgement::new(verdict).with_hint(hint),
                REPORTED,
            );
        }
    }

    fn settle(&self, key: &(String, String), judgement: Judgement, what: &str) -> bool {
        let Some(Lent { upstream, attempt, began, timer }) = self.lent.lock().remove(key) else {
            return false;
        };
        timer.abort();
        upstream.metrics.count(Some(judgement.verdict));
        upstream.remember(&judgement, began, what, None);
        attempt.settle(&judgement);
        true
    }
}
