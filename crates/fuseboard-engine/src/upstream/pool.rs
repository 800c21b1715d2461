//! An upstream's connections. A verdict needs two facts from here: whether a request left, and whether
//! its connection had been idle.

use super::{
    Dial, Fault, descriptors,
    wire::{Connection, Request},
};
use crate::{plan::UpstreamPlan, root_cause};
use bytes::Bytes;
use http::response::Parts;
use parking_lot::Mutex;
use std::{
    error::Error,
    future::poll_fn,
    io,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::Instant;

/// Under the 60 s after which load balancers commonly close a connection.
const IDLE_LIMIT: Duration = Duration::from_secs(50);
/// A request that cannot be sent twice must not race a server's keep-alive timer, which is 2 s or more.
const IDLE_LIMIT_NOT_IDEMPOTENT: Duration = Duration::from_secs(1);
/// A close that crossed our request arrives within a round trip. A later one is a failure.
const CROSSED_WITHIN: Duration = Duration::from_millis(500);
/// How long the end of a body may trail a stream's last frame.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// How often idle connections are looked over, to close those that the upstream has closed.
const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    dial: Dial,
    idle: Arc<Mutex<Idle>>,
    connect_timeout: Duration,
    idempotent: bool,
}

struct Idle {
    /// Oldest first. The bulkhead bounds their number.
    connections: Vec<(Instant, Box<Connection>)>,
    limit: Duration,
    is_swept: bool,
}

impl Pool {
    pub(super) fn new(dial: Dial, plan: &UpstreamPlan) -> Self {
        let limit = if plan.idempotent { IDLE_LIMIT } else { IDLE_LIMIT_NOT_IDEMPOTENT };
        Self {
            dial,
            idle: Arc::new(Mutex::new(Idle { connections: Vec::new(), limit, is_swept: false })),
            connect_timeout: plan.timeouts.connect,
            idempotent: plan.idempotent,
        }
    }

    /// Sends a request and reads the head of its answer. `sent` says at every moment whether the
    /// request may have left, since this future can be dropped.
    pub(crate) async fn send(
        &self,
        request: impl Fn() -> Result<Request, Fault>,
        now: Instant,
        sent: &mut bool,
    ) -> Result<(Parts, AnswerBody), Fault> {
        let mut pooled = self.take(now);
        loop {
            let was_idle = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            let answer = connection.ask(request()?);
            *sent = true;
            let broken = match answer.await {
                Ok(head) => {
                    let (connection, home) = (Some(connection), self.idle.clone());
                    return Ok((head, AnswerBody { connection, home }));
                }
                Err(broken) => broken,
            };
            // `sent` stays set: it may instead have been this request that killed the upstream.
            let has_crossed =
                was_idle && connection.is_unanswered() && now.elapsed() < CROSSED_WITHIN;
            if !(has_crossed && self.idempotent) {
                return Err(broken.into());
            }
        }
    }

    fn take(&self, now: Instant) -> Option<Box<Connection>> {
        let Idle { connections, limit, .. } = &mut *self.idle.lock();
        std::iter::from_fn(|| connections.pop()).find_map(|(since, mut connection)| {
            (now - since <= *limit && connection.is_open()).then_some(connection)
        })
    }

    async fn connect(&self) -> Result<Box<Connection>, Fault> {
        let late = Fault::ConnectTimeout(self.connect_timeout);
        match tokio::time::timeout(self.connect_timeout, (self.dial)()).await {
            Ok(Ok(connection)) => Ok(connection.into()),
            Ok(Err(error)) => Err(match os_error(&*error) {
                Some(it) if matches!(it.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    Fault::Overloaded("the board has run out of file descriptors")
                }
                Some(it) if it.kind() == io::ErrorKind::TimedOut => late,
                _ => Fault::Connect(root_cause(&*error)),
            }),
            Err(_) => Err(late),
        }
    }
}

fn os_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |&it| it.source()).find_map(|it| it.downcast_ref())
}

/// Ends when no connection is idle.
async fn sweep(idle: Weak<Mutex<Idle>>) {
    loop {
        let is_scarce = tokio::time::timeout(SWEEP_EVERY, descriptors::scarce()).await.is_ok();
        let Some(idle) = idle.upgrade() else { return };
        let (Idle { connections, limit, is_swept }, now) = (&mut *idle.lock(), Instant::now());
        if is_scarce {
            // The older half, so that a busy pool keeps those that it is about to use.
            connections.drain(..connections.len().div_ceil(2));
        }
        connections
            .retain_mut(|(since, connection)| now - *since <= *limit && connection.is_open());
        if connections.is_empty() {
            return *is_swept = false;
        }
    }
}

/// Read to its end, it gives its connection back to the pool. Dropped sooner, it closes it.
pub(crate) struct AnswerBody {
    connection: Option<Box<Connection>>,
    home: Arc<Mutex<Idle>>,
}

impl AnswerBody {
    pub(crate) fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, Fault>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(None)) };
        let chunk = connection.poll_chunk(cx)?;
        if let Poll::Ready(None) = chunk
            && let Some(mut connection) = self.connection.take()
            && connection.rest()
        {
            let (now, mut idle) = (Instant::now(), self.home.lock());
            idle.connections.push((now, connection));
            if !std::mem::replace(&mut idle.is_swept, true) {
                tokio::spawn(tokio::task::coop::unconstrained(sweep(Arc::downgrade(&self.home))));
            }
        }
        chunk.map(Ok)
    }

    pub(crate) async fn read_whole(mut self, limit: usize) -> Result<Bytes, Fault> {
        let Some(connection) = &self.connection else { return Ok(Bytes::new()) };
        let mut held = connection.holder(limit)?;
        while let Some(chunk) = poll_fn(|cx| self.poll_chunk(cx)).await? {
            held.push(chunk)?;
        }
        Ok(held.into_bytes())
    }

    /// Saves the connection of a stream whose last frame came before the end of its body.
    pub(crate) fn drain(self) {
        if self.connection.is_some() {
            tokio::spawn(tokio::time::timeout(DRAIN_LIMIT, self.read_whole(1024)));
        }
    }
}
