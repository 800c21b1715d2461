//! The `listen` port: routes a request to an agent, and gives its reply to the caller.

mod intake;
mod reply;

use crate::{
    keys::Keys,
    respond::{self, Dialect},
};
use fuseboard_engine::{Agent, Board, Call, Code, Error, Payload};
use fuseboard_llm::openai::{self, ChatRequest};
use http::{Method, Request, Response};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use reply::ReplyBody;
use std::{convert::Infallible, sync::Arc};

const ROUTES: &str =
    "this port serves /agents/{agent}, POST /v1/chat/completions and GET /v1/models";

pub struct Gateway {
    pub board: Arc<Board>,
    pub keys: Arc<Keys>,
    pub max_body: usize,
}

enum Routed<'a> {
    Call(&'a Arc<Agent>, Call),
    Json(serde_json::Value),
}

impl Gateway {
    pub async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<ReplyBody>, Infallible> {
        let dialect =
            if request.uri().path().starts_with("/v1/") { Dialect::OpenAi } else { Dialect::Plain };
        let (agent, call) = match self.route(request).await {
            Ok(Routed::Call(agent, call)) => (agent, call),
            Ok(Routed::Json(json)) => return Ok(reply::whole(respond::json(&json))),
            Err(error) => {
                tracing::debug!(code = error.code.as_str(), "request refused");
                return Ok(reply::whole(respond::error(dialect, &error)));
            }
        };
        Ok(reply::to_response(dialect, agent.call(call).await))
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Routed<'_>, Error> {
        let (mut head, body) = request.into_parts();
        let caller = self.keys.admit_caller(&mut head.headers)?;
        let (agent, payload) = match (&head.method, head.uri.path()) {
            (&Method::POST, "/v1/chat/completions") => {
                let body = intake::read_body(body, self.max_body).await?;
                let chat =
                    ChatRequest::parse(body).map_err(|problem| Code::BadRequest.with(problem))?;
                (self.model(chat.model())?, Payload::Chat(chat))
            }
            (&Method::GET, "/v1/models") => {
                let names =
                    self.board.agents().filter(|agent| agent.is_model()).map(|agent| agent.name());
                return Ok(Routed::Json(openai::write::models(names)));
            }
            (method, path) => {
                if let (&Method::GET, Some(name)) = (method, path.strip_prefix("/v1/models/")) {
                    let agent = self.model(&percent_decode_str(name).decode_utf8_lossy())?;
                    return Ok(Routed::Json(openai::write::model(agent.name())));
                }
                let rest =
                    path.strip_prefix("/agents/").ok_or_else(|| Code::NotFound.with(ROUTES))?;
                let (name, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let agent = self.service(&percent_decode_str(name).decode_utf8_lossy())?;
                let (path, query) =
                    (intake::confined(path)?.to_owned(), head.uri.query().map(str::to_owned));
                let body = intake::read_body(body, self.max_body).await?;
                (agent, Payload::Service { method: method.clone(), path, query, body })
            }
        };
        Ok(Routed::Call(agent, Call::new(caller, head.headers, payload)))
    }

    fn model(&self, name: &str) -> Result<&Arc<Agent>, Error> {
        let wrong_kind =
            || Code::BadRequest.with(format!("{name:?} is a service; call it under /agents/"));
        Some(self.agent(name)?).filter(|agent| agent.is_model()).ok_or_else(wrong_kind)
    }

    fn service(&self, name: &str) -> Result<&Arc<Agent>, Error> {
        let wrong_kind = || {
            Code::BadRequest.with(format!("{name:?} is a model; call it at /v1/chat/completions"))
        };
        Some(self.agent(name)?).filter(|agent| !agent.is_model()).ok_or_else(wrong_kind)
    }

    fn agent(&self, name: &str) -> Result<&Arc<Agent>, Error> {
        self.board.agent(name).ok_or_else(|| {
            Code::NotFound.with(crate::config::unknown(
                "agent",
                name,
                self.board.agents().map(|agent| agent.name()),
            ))
        })
    }
}
