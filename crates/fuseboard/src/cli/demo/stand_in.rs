//! An agent to call, which counts its requests and can be made to hang.

use crate::listener;
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::service::service_fn;
use std::{
    convert::Infallible,
    future::pending,
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

pub struct StandIn {
    pub url: String,
    hanging: AtomicBool,
    requests: AtomicUsize,
}

impl StandIn {
    pub fn start() -> io::Result<Arc<Self>> {
        let port = listener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}", port.local_addr()?);
        let stand_in = Arc::new(Self { url, hanging: false.into(), requests: 0.into() });
        let served = stand_in.clone();
        tokio::spawn(listener::serve(
            port,
            service_fn(move |_| served.clone().answer()),
            pending(),
        ));
        Ok(stand_in)
    }

    pub fn set_hanging(&self, hanging: bool) {
        self.hanging.store(hanging, Relaxed);
    }

    /// The requests since it was last asked.
    pub fn take_requests(&self) -> usize {
        self.requests.swap(0, Relaxed)
    }

    async fn answer(self: Arc<Self>) -> Result<Response<Full<Bytes>>, Infallible> {
        self.requests.fetch_add(1, Relaxed);
        if self.hanging.load(Relaxed) {
            pending::<()>().await;
        }
        Ok(Response::new("done".into()))
    }
}
