//! Turns a call into the request for one upstream.

use super::Fault;
use crate::{
    Call, Payload,
    headers::{API_KEYS, is_credential},
    plan::{Api, UpstreamPlan},
    trace::Context,
};
use bytes::Bytes;
use fuseboard_llm::{Exchange, Supplied};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::Full;
use memchr::memmem;

/// A shorter value is a placeholder such as `none`, and hiding it would garble errors.
const SHORTEST_SECRET: usize = 8;

pub(crate) struct Target {
    /// Where a service's call with no path or query of its own goes.
    uri: Uri,
    headers: HeaderMap,
    secrets: Vec<Vec<u8>>,
    pub(crate) supplied: Supplied,
}

impl Target {
    pub(super) fn new(plan: &UpstreamPlan) -> http::Result<Self> {
        let mut headers = plan.headers.clone();
        let host = plan.url.authority().map_or("", |authority| authority.as_str());
        headers.entry(header::HOST).or_insert(host.try_into()?);
        if matches!(plan.api, Api::Model(_)) {
            // The board reads a model's answers.
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let credentials: Vec<_> = headers.iter().filter(|(name, _)| is_credential(name)).collect();
        let supplied =
            Supplied { credentials: !credentials.is_empty(), model: plan.model.is_some() };
        // The last word leaves out a scheme such as `Bearer`.
        let secrets = credentials
            .iter()
            .filter_map(|(_, value)| value.as_bytes().rsplit(|&byte| byte == b' ').next());
        Ok(Self {
            uri: join(&plan.url, "", None)?,
            secrets: secrets
                .filter(|secret| secret.len() >= SHORTEST_SECRET)
                .map(Vec::from)
                .collect(),
            headers,
            supplied,
        })
    }

    pub(crate) fn request(
        &self,
        call: &Call,
        exchange: Option<&Exchange>,
        trace: Context,
    ) -> Result<Request<Full<Bytes>>, Fault> {
        let (method, uri, body) = match (&call.payload, exchange) {
            (_, Some(Exchange { uri, body, .. })) => (Method::POST, uri.clone(), body.clone()),
            (Payload::Service { method, path, query, body }, None) => {
                let uri = match (path.as_str(), query.as_deref()) {
                    ("", None) => self.uri.clone(),
                    (path, query) => join(&self.uri, path, query).map_err(|_| Fault::UrlTooLong)?,
                };
                (method.clone(), uri, body.clone())
            }
            (_, None) => return Err(Fault::Unfit("it is a service, not a model".into())),
        };
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, uri, call.headers.clone());
        let headers = request.headers_mut();
        exchange.iter().for_each(|exchange| exchange.fit_request(headers));
        trace.put_in(headers);
        if self.supplied.credentials {
            for name in API_KEYS {
                headers.remove(name);
            }
        }
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        Ok(request)
    }

    /// Some servers quote a bad key in their error, and the board's key is not the caller's to see.
    pub(super) fn redact(&self, error: &mut Response<Bytes>) {
        for secret in &self.secrets {
            let mut redacted = None;
            for start in memmem::find_iter(error.body(), secret) {
                redacted.get_or_insert_with(|| error.body().to_vec())[start..start + secret.len()]
                    .fill(b'*');
            }
            if let Some(body) = redacted {
                *error.body_mut() = body.into();
            }
        }
    }
}

/// The path and query of `base`, with more of each appended.
fn join(base: &Uri, path: &str, query: Option<&str>) -> http::Result<Uri> {
    let mut joined =
        String::from(if path.is_empty() { base.path() } else { base.path().trim_end_matches('/') });
    joined.push_str(path);
    for (separator, query) in ['?', '&'].into_iter().zip(base.query().into_iter().chain(query)) {
        joined.push(separator);
        joined.push_str(query);
    }
    Ok(joined.try_into()?)
}
