//! One agent's money, in memory.
//!
//! A budget that is enforced keeps two rules. What is spent and reserved stays within its limit. And
//! nothing is sent until the store holds a grant for it, so that neither a crash nor another board
//! can forget it.

use super::{Budget, Counter, Lack, Period, Shortfall, shortfall::WHILE_RESERVED};
use crate::Clock;
use fuseboard_store::{Draw, Drawn, Millis, Settlement, Spender, Tally, Usd};
use parking_lot::Mutex;
use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

/// A grant holds about this much of the future's spend.
const RECENT: Millis = 1000;
/// A few pulses.
const SIGN_LASTS: Millis = 5000;

pub(crate) struct Account {
    agent: String,
    upstreams: Vec<String>,
    budget: Option<Budget>,
    counter: Arc<Counter>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// Not yet taken to the store: by hour, the index of the upstream, and caller.
    tallies: BTreeMap<(Millis, usize, Option<Arc<str>>), Tally>,
    period: Range<Millis>,
    /// In that period, stored or not.
    spent: Usd,
    unstored: Usd,
    reserved: Usd,
    /// The part of `reserved` that has been let go.
    sent: Usd,
    /// How much of `unstored` and `reserved` together the store already accounts for.
    covered: Usd,
    /// What was spent in this stretch of `RECENT`, and in the one before.
    recent: (Millis, [Usd; 2]),
    last_reserved: Usd,
    /// An upstream whose latest attempt did not fit in what the period has left.
    refusing: Option<usize>,
    /// Until then, another board is taken to have such an upstream.
    refusing_elsewhere: Millis,
}

#[derive(Clone, Debug)]
pub struct BudgetStatus {
    pub budget: Budget,
    pub period: Range<Millis>,
    pub spent: Usd,
    /// It is all spent, or calls no longer fit.
    pub is_exceeded: bool,
}

impl Account {
    pub(crate) fn new(
        agent: &str,
        upstreams: Vec<String>,
        budget: Option<Budget>,
        counter: Arc<Counter>,
    ) -> Self {
        Self { agent: agent.into(), upstreams, budget, counter, books: Mutex::default() }
    }

    pub(super) fn is_enforced(&self) -> bool {
        self.budget.is_some_and(|budget| budget.enforce)
    }

    pub(crate) fn status(&self, now: Millis) -> Option<BudgetStatus> {
        let budget = self.budget?;
        let Books { period, spent, refusing, refusing_elsewhere, .. } = &*self.books_at(now);
        let is_exceeded = refusing.is_some() || now < *refusing_elsewhere || *spent >= budget.limit;
        Some(BudgetStatus { budget, period: period.clone(), spent: *spent, is_exceeded })
    }

    pub(crate) fn is_refusing(&self, now: Millis) -> bool {
        self.books_at(now).refusing.is_some()
    }

    pub(crate) fn refused_elsewhere(&self, at: Millis, now: Millis) {
        let mut books = self.books_at(now);
        if books.period.contains(&at) {
            books.refusing_elsewhere = books.period.end.min(at + SIGN_LASTS);
        }
    }

    /// Answers whether a grant covers it already.
    pub(super) fn reserve(
        &self,
        upstream: usize,
        worst: Usd,
        now: Millis,
    ) -> Result<bool, Shortfall> {
        let Some(budget) = self.budget.filter(|it| it.enforce && worst > Usd::ZERO) else {
            return Ok(true);
        };
        let mut books = self.books_at(now);
        let Books { spent, reserved, .. } = *books;
        if spent + reserved + worst > budget.limit {
            let held = format!("calls in flight hold ${reserved}");
            return Err(self.shortfall(&mut books, budget, (upstream, worst), &held, now));
        }
        (books.reserved, books.last_reserved) = (reserved + worst, worst);
        books.refusing.take_if(|refused| *refused == upstream);
        Ok(books.let_go(worst))
    }

    /// For a reservation that no grant covered. A board by itself knows all that is spent, so it goes on
    /// once the store has had its chance. One of a fleet does not.
    pub(super) async fn await_grant(
        &self,
        upstream: usize,
        worst: Usd,
        clock: Clock,
    ) -> Result<(), Shortfall> {
        if self.counter.wait_until(|| self.books.lock().let_go(worst)).await {
            return Ok(());
        }
        let (trouble, mut books) = (self.counter.trouble_in_fleet(), self.books_at(clock.now()));
        match trouble.zip(self.budget) {
            Some((why, budget)) => {
                Err(self.shortfall(&mut books, budget, (upstream, worst), &why, clock.now()))
            }
            None => {
                books.sent += worst;
                Ok(())
            }
        }
    }

    /// `held` says where the money is, if it is not spent.
    fn shortfall(
        &self,
        books: &mut Books,
        Budget { limit, per, .. }: Budget,
        (upstream, worst): (usize, Usd),
        held: &str,
        now: Millis,
    ) -> Shortfall {
        let spent = books.spent;
        let (agent, per) = (&self.agent, per.as_str());
        let period_left = Duration::from_millis(books.period.end.abs_diff(now));
        let stands = format!("but {agent:?} has spent ${spent} of its ${limit} for this {per}");
        let (lack, retry_after, because) = if worst > limit {
            (
                Lack::Budget,
                period_left,
                format!("more than all ${limit} that {agent:?} has for one {per}"),
            )
        } else if spent + worst > limit {
            books.refusing.get_or_insert(upstream);
            (Lack::Period, period_left, stands)
        } else {
            (Lack::Reserved, WHILE_RESERVED, format!("{stands}, and {held}"))
        };
        Shortfall { lack, retry_after, why: format!("the call may cost ${worst}, {because}") }
    }

    pub(super) fn settle(
        &self,
        (reserved, was_let_go): (Usd, bool),
        billed: Option<(usize, Option<Arc<str>>, Tally)>,
        now: Millis,
    ) {
        let mut books = self.books_at(now);
        books.reserved -= reserved;
        if was_let_go {
            books.sent -= reserved;
        }
        if let Some((upstream, caller, tally)) = billed {
            *books
                .tallies
                .entry((Period::Hour.around(now).start, upstream, caller))
                .or_default() += tally;
            books.spent += tally.cost.usd;
            books.unstored += tally.cost.usd;
            books.recent.1[0] += tally.cost.usd;
        }
    }

    /// Adds what the store should learn. If that has a draw, returns the spend that goes with it.
    pub(super) fn report(
        &self,
        settlement: &mut Settlement,
        now: Millis,
        purpose: Purpose,
    ) -> Option<Usd> {
        let mut books = self.books_at(now);
        let has_spent = !books.tallies.is_empty();
        for ((hour, upstream, caller), tally) in std::mem::take(&mut books.tallies) {
            let upstream = self.upstreams.get(upstream).cloned().unwrap_or_default();
            let caller = caller.as_deref().unwrap_or_default().into();
            settlement.spend.push((
                hour,
                Spender { agent: self.agent.clone(), upstream, caller },
                tally,
            ));
        }
        let Budget { limit, enforce, .. } = self.budget?;
        let spare =
            if enforce && purpose != Purpose::Closing { books.spare(limit) } else { Usd::ZERO };
        let wanted = books.reserved + spare;
        let is_idle = books.covered > wanted + wanted;
        if purpose == Purpose::Routine && !has_spent && !is_idle && books.is_covered() {
            return None;
        }
        books.covered = books.covered.min(books.unstored + wanted);
        settlement.draws.push(Draw {
            agent: self.agent.clone(),
            period: books.period.clone(),
            limit,
            wanted,
        });
        Some(books.unstored)
    }

    pub(super) fn confirm(&self, stored: Usd, draw: &Draw, drawn: Drawn) {
        let mut books = self.books.lock();
        if drawn.abandoned > Usd::ZERO {
            let (agent, usd) = (&self.agent, drawn.abandoned);
            tracing::warn!(
                agent,
                "${usd} counts as spent: it was held for calls when a board was killed or cut off"
            );
        }
        books.unstored -= stored;
        books.covered = drawn.granted;
        if books.period == draw.period {
            books.spent = drawn.spent + books.unstored;
        }
    }

    fn books_at(&self, now: Millis) -> parking_lot::MutexGuard<'_, Books> {
        let mut books = self.books.lock();
        if let Some(budget) = self.budget.filter(|_| now >= books.period.end) {
            (books.period, books.spent, books.refusing) = (budget.per.around(now), Usd::ZERO, None);
        }
        let (stretch, [latest, _]) = books.recent;
        if now / RECENT > stretch {
            let before = if now / RECENT == stretch + 1 { latest } else { Usd::ZERO };
            books.recent = (now / RECENT, [Usd::ZERO, before]);
        }
        books
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Also learns what has been spent elsewhere.
    Looking,
    Routine,
    Closing,
}

impl Books {
    /// Whether the grant has room for one more reservation to be sent. If so, it now counts as sent.
    fn let_go(&mut self, worst: Usd) -> bool {
        let fits = self.sent + worst + self.unstored <= self.covered;
        if fits {
            self.sent += worst;
        }
        fits
    }

    fn is_covered(&self) -> bool {
        self.reserved == Usd::ZERO || self.reserved + self.unstored <= self.covered
    }

    /// What to draw beyond the reservations. A crash loses it, so it shrinks near the limit.
    fn spare(&self, limit: Usd) -> Usd {
        let pace = self.recent.1[0].max(self.recent.1[1]);
        let next_call = if pace > Usd::ZERO { self.last_reserved } else { Usd::ZERO };
        (pace + next_call + self.reserved.divided_by(4))
            .min((limit - self.spent - self.reserved).divided_by(8))
    }
}
