//! What a board is built from: a config that has been checked, with every default filled in.
//! Types that hold credentials have no `Debug`.

use bytes::Bytes;
use fuseboard_core::{Verdict, breaker, bulkhead, retry};
use http::{HeaderMap, Response, StatusCode, Uri};
use std::time::Duration;

pub struct Plan {
    pub upstreams: Vec<UpstreamPlan>,
    pub agents: Vec<AgentPlan>,
    pub max_body: usize,
    pub max_cache: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Http,
    OpenAi,
}

pub struct UpstreamPlan {
    pub name: String,
    pub api: Api,
    /// Absolute, and `http` or `https`.
    pub url: Uri,
    pub model: Option<String>,
    /// Set on every request. The API key is among them.
    pub headers: HeaderMap,
    pub timeouts: Timeouts,
    pub idempotent: bool,
    pub verdicts: Vec<(StatusCode, Verdict)>,
    pub breaker: breaker::Config,
    pub retry: retry::Config,
    pub bulkhead: bulkhead::Config,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    pub connect: Duration,
    pub attempt: Duration,
    pub first_token: Duration,
    pub idle: Duration,
}

pub struct AgentPlan {
    pub name: String,
    /// Indexes into [`Plan::upstreams`]: at least one, and all services or all models.
    pub upstreams: Vec<usize>,
    pub deadline: Option<Duration>,
    pub stream: Streaming,
    pub cache: Option<Duration>,
    pub fixed: Option<Static>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streaming {
    Live,
    Whole,
}

/// The last resort `static`.
pub enum Static {
    Service(Response<Bytes>),
    Text(String),
}
