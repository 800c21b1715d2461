//! The user's code: workers that each send documents to the parser, and between documents do a job
//! that needs only the translator.

use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use std::time::{Duration, Instant};

pub const WORKERS: usize = 10;
pub const DOCUMENTS: usize = 100;

pub struct Workload {
    client: Client<HttpConnector, Full<Bytes>>,
    parser: String,
    translator: String,
    /// The workers' own tries of a document, and their patience with each.
    tries: usize,
    patience: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Got {
    Answer,
    Fallback,
    Error,
}

pub struct Job {
    pub parsed: Got,
    pub parsing_took: Duration,
    pub translated: bool,
}

impl Workload {
    pub fn new(parser: String, translator: String, tries: usize, patience: Duration) -> Self {
        Self {
            client: Client::builder(TokioExecutor::new()).build_http(),
            parser,
            translator,
            tries,
            patience,
        }
    }

    /// Every job, and the time until the last translation was done.
    pub async fn run(&self) -> (Vec<Job>, Duration) {
        let start = Instant::now();
        let jobs = join_all((0..WORKERS).map(|_| self.work())).await;
        (jobs.into_iter().flatten().collect(), start.elapsed())
    }

    pub async fn parse(&self) -> Got {
        for _ in 0..self.tries {
            if let Ok(Some(got)) =
                tokio::time::timeout(self.patience, self.post(&self.parser)).await
            {
                return got;
            }
        }
        Got::Error
    }

    async fn work(&self) -> Vec<Job> {
        let mut jobs = Vec::new();
        for _ in 0..DOCUMENTS {
            let start = Instant::now();
            let (parsed, parsing_took) = (self.parse().await, start.elapsed());
            jobs.push(Job {
                parsed,
                parsing_took,
                translated: self.post(&self.translator).await == Some(Got::Answer),
            });
        }
        jobs
    }

    async fn post(&self, url: &str) -> Option<Got> {
        let request = Request::post(url).body("a document".into()).ok()?;
        let (head, body) = self.client.request(request).await.ok()?.into_parts();
        body.collect().await.ok()?;
        let got = if head.headers.contains_key("fuseboard-fallback") {
            Got::Fallback
        } else {
            Got::Answer
        };
        head.status.is_success().then_some(got)
    }
}
