//! Finding a running board, and asking its admin API.

use super::{ConfigPath, Exit};
use crate::config::{Source, process_env};
use anyhow::{Context, anyhow};
use bytes::Bytes;
use clap::Args;
use fuseboard_engine::{BoxError, root_cause};
use http::{Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;
use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

const KEY_VARIABLE: &str = "FUSEBOARD_ADMIN_KEY";
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Args)]
pub struct Remote {
    #[command(flatten)]
    path: ConfigPath,
    /// The admin port's URL, in place of the config's; its key comes from FUSEBOARD_ADMIN_KEY
    #[arg(long, value_name = "URL", value_parser = base_url)]
    admin: Option<String>,
    /// The URL of the port for calls; if given, it must answer too
    #[arg(long, value_name = "URL", value_parser = base_url, requires = "admin")]
    url: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

fn base_url(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { text.into() } else { format!("http://{text}") };
    match url.parse::<Uri>().map_err(|error| error.to_string())?.scheme_str() {
        Some("http" | "https") if !url.contains('@') => Ok(url.trim_end_matches('/').into()),
        _ => Err("expected a URL such as http://127.0.0.1:7071".into()),
    }
}

impl Remote {
    pub async fn ask(&self, method: Method, path: &str) -> Result<Value, Exit> {
        let (admin, key) = self.locate().map_err(Exit::BadInput)?;
        if let Some(url) = &self.url {
            send(url, Request::get(url)).await?;
        }
        let request = Request::builder().method(method).uri(format!("{admin}{path}"));
        let request = key.iter().fold(request, |it, key| {
            it.header(header::AUTHORIZATION, format!("Bearer {}", key.trim()))
        });
        let answer = send(&admin, request).await?;
        let status = answer.status();
        let json: Value = serde_json::from_slice(answer.body()).map_err(|_| {
            anyhow!("{admin} is not a board's admin port: it answered {status}, with no JSON")
        })?;
        let message = json["error"]["message"].as_str().unwrap_or("no reason given");
        match status {
            StatusCode::OK => Ok(json),
            StatusCode::UNAUTHORIZED => {
                Err(anyhow!("{admin} wants its admin key; set {KEY_VARIABLE}").into())
            }
            _ => Err(anyhow!("{admin} answered {status}: {message}").into()),
        }
    }

    fn locate(&self) -> anyhow::Result<(String, Option<String>)> {
        let key = process_env(KEY_VARIABLE).filter(|key| !key.is_empty());
        if let Some(admin) = &self.admin {
            return Ok((admin.clone(), key));
        }
        let source = Source::read(&self.path.config)
            .context("without --admin, the config says where the board is")?;
        let (mut address, key) = source.admin(&process_env, key)?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok((format!("http://{address}"), key))
    }
}

async fn send(base: &str, request: http::request::Builder) -> anyhow::Result<Response<Bytes>> {
    let exchange = async {
        let (request, client) =
            (request.body(Empty::<Bytes>::new())?, Client::builder(TokioExecutor::new()));
        let answer = if request.uri().scheme_str() == Some("https") {
            let tls = HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())?;
            client.build(tls.https_only().enable_http1().build()).request(request)
        } else {
            client.build_http().request(request)
        };
        let (head, body) = answer.await?.into_parts();
        Ok::<_, BoxError>(Response::from_parts(
            head,
            Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes(),
        ))
    };
    let answer = tokio::time::timeout(PATIENCE, exchange)
        .await
        .unwrap_or_else(|_| Err("it is silent".into()));
    answer.map_err(|error| anyhow!("no board answers at {base}: {}", root_cause(&*error)))
}
