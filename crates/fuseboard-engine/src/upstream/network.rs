//! New connections: DNS, TCP and TLS.

use super::wire::Connection;
use crate::{BoxError, plan::UpstreamPlan};
use futures_util::future::BoxFuture;
use http::uri::Scheme;
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use rustls::ClientConfig;
use std::{io, time::Duration};
use tower_service::Service;

/// Opens a connection to one upstream. Tests put pipes in memory here.
pub(crate) type Dial =
    Box<dyn Fn() -> BoxFuture<'static, Result<Connection, BoxError>> + Send + Sync>;

pub(crate) struct Network {
    /// Absent when no upstream needs it, so that a machine with no root certificates can run a board.
    tls: Option<ClientConfig>,
}

/// With the system's roots.
pub fn tls() -> io::Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    Ok(builder.with_native_roots()?.with_no_client_auth())
}

impl Network {
    pub(crate) fn new(upstreams: &[UpstreamPlan]) -> io::Result<Self> {
        Ok(Self { tls: upstreams.iter().any(is_secure).then(tls).transpose()? })
    }

    pub(crate) fn dial(&self, upstream: &UpstreamPlan) -> Dial {
        let (mut plain, url) = (HttpConnector::new(), upstream.url.clone());
        plain.enforce_http(false);
        plain.set_nodelay(true);
        // Keeps a NAT from forgetting a connection while a model thinks.
        plain.set_keepalive(Some(Duration::from_secs(30)));
        // It is shared out among a name's addresses, so that one which is dead leaves time for the next.
        plain.set_connect_timeout(Some(upstream.timeouts.connect));
        let Some(tls) = self.tls.clone().filter(|_| is_secure(upstream)) else {
            return dial_with(plain, url);
        };
        let secure = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1();
        dial_with(secure.wrap_connector(plain), url)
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
