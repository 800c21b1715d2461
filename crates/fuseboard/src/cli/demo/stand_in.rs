//! An agent to call, which counts its requests and can be made to fail.

use crate::{intake::read_body, listener};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::{body::Incoming, service::service_fn};
use std::{
    future::pending,
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

/// A document that no stand-in can read.
pub const CORRUPT: &str = "%PDF-1.7 and then nothing";

pub struct StandIn {
    pub url: String,
    pub hanging: AtomicBool,
    /// It answers 503 once it has given this many answers.
    pub fails_after: AtomicUsize,
    answers: AtomicUsize,
    requests: AtomicUsize,
}

impl StandIn {
    pub fn start() -> io::Result<Arc<Self>> {
        let port = listener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}", port.local_addr()?);
        let stand_in = Arc::new(Self {
            url,
            hanging: false.into(),
            fails_after: usize::MAX.into(),
            answers: 0.into(),
            requests: 0.into(),
        });
        let served = stand_in.clone();
        tokio::spawn(listener::serve(
            port,
            service_fn(move |request| served.clone().answer(request)),
            pending(),
        ));
        Ok(stand_in)
    }

    /// The requests since it was last asked.
    pub fn take_requests(&self) -> usize {
        self.requests.swap(0, Relaxed)
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> http::Result<Response<Full<Bytes>>> {
        self.requests.fetch_add(1, Relaxed);
        let document = read_body(request.into_body(), 1024).await.unwrap_or_default();
        if self.hanging.load(Relaxed) {
            pending::<()>().await;
        }
        let (status, text) = if self.answers.load(Relaxed) >= self.fails_after.load(Relaxed) {
            (StatusCode::SERVICE_UNAVAILABLE, "down")
        } else if document == CORRUPT {
            (StatusCode::UNPROCESSABLE_ENTITY, "the file ends too soon")
        } else {
            self.answers.fetch_add(1, Relaxed);
            (StatusCode::OK, "done")
        };
        Response::builder().status(status).body(text.into())
    }
}
