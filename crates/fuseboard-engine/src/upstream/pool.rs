//! An upstream's connections. It is not hyper-util's pool because a verdict needs two facts that
//! one hides: whether a request left, and whether its connection had been idle.

use super::{Dial, Fault, early_answer::EarlyAnswer};
use crate::{body::Held, plan::UpstreamPlan, root_cause};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use parking_lot::Mutex;
use std::{collections::VecDeque, sync::Arc, time::Duration};
use tokio::{task::AbortHandle, time::Instant};

/// Under the 60 s after which load balancers commonly close a connection.
const IDLE_LIMIT: Duration = Duration::from_secs(50);
/// A request that cannot be sent twice must not race a server's keep-alive timer, which is 2 s or more.
const IDLE_LIMIT_NOT_IDEMPOTENT: Duration = Duration::from_secs(1);
/// A close that crossed our request arrives within a round trip. A later one is a failure.
const CROSSED_WITHIN: Duration = Duration::from_millis(500);
/// How long the end of a body may trail a stream's last frame.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// Dropping it closes the socket, even in the middle of a write that the upstream is not reading.
pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: AbortHandle,
}

impl Connection {
    pub(crate) async fn over(
        stream: impl hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
    ) -> hyper::Result<Self> {
        let (sender, driver) = http1::handshake(EarlyAnswer(stream)).await?;
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Oldest first. The bulkhead bounds its length.
type Idle = Arc<Mutex<VecDeque<(Instant, Connection)>>>;

pub(crate) struct Pool {
    dial: Dial,
    idle: Idle,
    connect_timeout: Duration,
    idempotent: bool,
}

impl Pool {
    pub(super) fn new(dial: Dial, plan: &UpstreamPlan) -> Self {
        Self {
            dial,
            idle: Idle::default(),
            connect_timeout: plan.timeouts.connect,
            idempotent: plan.idempotent,
        }
    }

    /// Sends a request and reads the head of its answer. `sent` says at every moment whether the
    /// request may have left, since this future can be dropped.
    pub(crate) async fn send(
        &self,
        request: impl Fn() -> Result<Request<Full<Bytes>>, Fault>,
        now: Instant,
        sent: &mut bool,
    ) -> Result<Response<AnswerBody>, Fault> {
        let mut pooled = self.take(now);
        loop {
            let was_idle = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let answer = connection.sender.try_send_request(request()?);
            *sent = true;
            let failure = match answer.await {
                Ok(answer) => {
                    let home = Some((connection, self.idle.clone()));
                    return Ok(answer.map(|incoming| AnswerBody { incoming, home }));
                }
                Err(failure) => failure,
            };
            let unsent = failure.message().is_some();
            let crossed =
                self.idempotent && !failure.error().is_parse() && now.elapsed() < CROSSED_WITHIN;
            let closed_while_idle = was_idle && (unsent || crossed);
            *sent = !unsent && !closed_while_idle;
            if !closed_while_idle {
                return Err(Fault::Lost(root_cause(failure.error())));
            }
        }
    }

    fn take(&self, now: Instant) -> Option<Connection> {
        let limit = if self.idempotent { IDLE_LIMIT } else { IDLE_LIMIT_NOT_IDEMPOTENT };
        let mut idle = self.idle.lock();
        while idle.front().is_some_and(|(since, _)| now - *since > limit) {
            idle.pop_front();
        }
        std::iter::from_fn(|| idle.pop_back())
            .map(|(_, connection)| connection)
            .find(|it| it.sender.is_ready())
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        match tokio::time::timeout(self.connect_timeout, (self.dial)()).await {
            Ok(connected) => connected.map_err(|error| Fault::Connect(root_cause(&*error))),
            Err(_) => Err(Fault::ConnectTimeout(self.connect_timeout)),
        }
    }
}

/// Read to its end, it gives its connection back to the pool. Dropped sooner, it closes it.
pub(crate) struct AnswerBody {
    incoming: Incoming,
    home: Option<(Connection, Idle)>,
}

impl AnswerBody {
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Fault> {
        while let Some(frame) = self.incoming.frame().await {
            if let Ok(data) = frame.map_err(|error| Fault::Lost(root_cause(&error)))?.into_data() {
                return Ok(Some(data));
            }
        }
        if let Some((connection, idle)) = self.home.take() {
            idle.lock().push_back((Instant::now(), connection));
        }
        Ok(None)
    }

    pub(crate) async fn read_whole(mut self, limit: usize) -> Result<Bytes, Fault> {
        let mut held = Held::for_body(&self.incoming, limit).map_err(|_| Fault::TooLarge)?;
        while let Some(chunk) = self.chunk().await? {
            held.push(chunk).map_err(|_| Fault::TooLarge)?;
        }
        Ok(held.into_bytes())
    }

    /// Saves the connection of a stream whose last frame came before the end of its body.
    pub(crate) fn drain(self) {
        if self.home.is_some() {
            tokio::spawn(tokio::time::timeout(DRAIN_LIMIT, self.read_whole(1024)));
        }
    }
}
