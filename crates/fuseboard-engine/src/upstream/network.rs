//! New connections: DNS, TCP and TLS.

use super::wire::Connection;
use crate::{BoxError, plan::UpstreamPlan};
use futures_util::future::BoxFuture;
use http::uri::Scheme;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use std::{io, time::Duration};
use tower_service::Service;

/// Opens a connection to one upstream. Tests put pipes in memory here.
pub(crate) type Dial =
    Box<dyn Fn() -> BoxFuture<'static, Result<Connection, BoxError>> + Send + Sync>;

pub(crate) struct Network {
    plain: HttpConnector,
    /// Absent when no upstream needs it, so that a machine with no root certificates can run a board.
    secure: Option<HttpsConnector<HttpConnector>>,
}

impl Network {
    pub(crate) fn new(upstreams: &[UpstreamPlan]) -> io::Result<Self> {
        let mut plain = HttpConnector::new();
        plain.enforce_http(false);
        plain.set_nodelay(true);
        // Keeps a NAT from forgetting a connection while a model thinks.
        plain.set_keepalive(Some(Duration::from_secs(30)));
        let roots = upstreams.iter().any(is_secure).then(|| {
            HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())
        });
        let secure = roots
            .transpose()?
            .map(|tls| tls.https_only().enable_http1().wrap_connector(plain.clone()));
        Ok(Self { plain, secure })
    }

    pub(crate) fn dial(&self, upstream: &UpstreamPlan) -> Dial {
        match &self.secure {
            Some(secure) if is_secure(upstream) => dial_with(secure.clone(), upstream.url.clone()),
            _ => dial_with(self.plain.clone(), upstream.url.clone()),
        }
    }
}

fn is_secure(upstream: &UpstreamPlan) -> bool {
    upstream.url.scheme() == Some(&Scheme::HTTPS)
}

fn dial_with<C>(connector: C, url: http::Uri) -> Dial
where
    C: Service<http::Uri, Error: Into<BoxError>, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
{
    Box::new(move || {
        let connecting = connector.clone().call(url.clone());
        Box::pin(async move {
            let stream = connecting.await.map_err(Into::into)?;
            Ok(Connection::over(TokioIo::new(stream)))
        })
    })
}
