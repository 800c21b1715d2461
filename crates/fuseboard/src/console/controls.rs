//! What the buttons do. Each answers with the page to look at next.

use super::{
    HOME,
    frame::Failure,
    parts::{event_link, take_parameter, text},
    payload,
};
use crate::{
    actions::{Action, Person},
    admin::{FILTER, Parameters},
    intake::read_body,
    live::Live,
};
use axum::{
    extract::{Path, RawQuery, Request, State},
    response::Redirect,
};
use fuseboard_engine::{Code, Error, pipeline::Most};
use maud::{Markup, html};

const PERSON: Person = Person { through: "console", name: None };
const LARGEST_FORM: usize = 1 << 20;

/// A button for [`switch`]. `spoken` goes before the name, for those who do not see what it is next to.
pub fn press(verb: &str, name: &str, label: &str, spoken: Option<&str>) -> Markup {
    html! {
        form.press method="post" action="/console/switch" {
            button name=(verb) value=(name) aria-label=[spoken.map(|it| format!("{it} {}", text(name)))] { (label) }
        }
    }
}

pub async fn switch(State(live): State<Live>, request: Request) -> Result<Redirect, Failure> {
    let form = read_body(request.into_body(), LARGEST_FORM).await?;
    let (verb, name) = form_urlencoded::parse(&form).into_owned().next().unwrap_or_default();
    let action = match &*verb {
        "open" | "close" => Action::Breaker { upstream: name, open: verb == "open" },
        "pause" | "resume" => Action::Pipeline { name, paused: verb == "pause" },
        "break" | "mend" => {
            live.app().switchboard.get().ok_or_else(no_such_button)?.set(&name, verb == "break");
            return Ok(Redirect::to(HOME));
        }
        _ => return Err(no_such_button().into()),
    };
    action.take(&live, PERSON).await?;
    Ok(Redirect::to(HOME))
}

pub async fn change_group(
    State(live): State<Live>,
    Path(verb): Path<String>,
    RawQuery(mut text): RawQuery,
) -> Result<Redirect, Failure> {
    let seen = take_parameter(&mut text, "seen").and_then(|count| count.parse().ok());
    let (query, most) =
        (Parameters::of_dead(&live.app(), text, &[FILTER]).await?.query, seen.map(Most::Seen));
    let action = match (&*verb, most) {
        ("replay", Some(most)) => Action::ReplayAll(query, most),
        ("discard", Some(most)) => Action::DiscardAll(query, most),
        _ => return Err(no_such_button().into()),
    };
    let count = action.take(&live, PERSON).await?.count.unwrap_or_default();
    Ok(Redirect::to(&format!("/console/dead-letters?{verb}ed={count}")))
}

pub async fn change_event(
    State(live): State<Live>,
    Path((id, verb)): Path<(String, String)>,
    request: Request,
) -> Result<Redirect, Failure> {
    let (app, body) = (live.app(), request.into_body());
    // This also makes sure that the id is one of ours, before it goes into a header.
    let failed = app.pipelines.input(&id).await?;
    let next = Redirect::to(&event_link(&id));
    let action = match &*verb {
        "discard" => Action::Discard { id },
        "replay" => {
            let form = read_body(body, LARGEST_FORM).await?;
            let typed = form_urlencoded::parse(&form).find(|field| field.0 == "input");
            let edit = typed.and_then(|(_, typed)| payload::edited(&failed, &typed));
            if edit.as_ref().is_some_and(|edit| edit.bytes.len() > app.max_body) {
                return Err(Code::TooLarge.with("the input is larger than max_body").into());
            }
            Action::Replay { id, edit }
        }
        "upload" => {
            let bytes = read_body(body, app.max_body).await?;
            Action::Replay { id, edit: Some(fuseboard_store::Body { bytes, ..Default::default() }) }
        }
        _ => return Err(no_such_button().into()),
    };
    action.take(&live, PERSON).await?;
    Ok(next)
}

fn no_such_button() -> Error {
    Code::BadRequest.with("there is no such button")
}
