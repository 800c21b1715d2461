//! An event as users see it.

use super::{
    Pipelines,
    moves::replaced_body,
    record::{Entry, Happening, Record},
};
use crate::{Error, body};
use fuseboard_store::{Event, Millis};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

/// A larger input that was replaced is left to its own route.
const LARGEST_REPLACED_SHOWN: usize = 16 * 1024;

#[derive(Deserialize, Serialize)]
pub struct View {
    pub id: String,
    pub pipeline: String,
    pub stage: String,
    pub state: String,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub attempts: u32,
    pub trace_id: Option<String>,
    pub cost_usd: Option<f64>,
    pub meta: BTreeMap<String, String>,
    pub result: Option<Box<RawValue>>,
    pub history: Vec<Map<String, Value>>,
}

impl Pipelines {
    pub(super) async fn view(&self, event: Event) -> Result<View, Error> {
        let record = Record::of(&event);
        let result = match &record.result {
            Some(name) => {
                self.store.body(&event.id, name).await?.as_ref().and_then(body::json_or_text)
            }
            None => None,
        };
        let mut history = Vec::new();
        for entry in &record.history {
            history.push(self.entry(&event.id, entry).await?);
        }
        let state = self.shown(&event.queue, event.state).as_str().into();
        let Event { id, queue, reason, error, meta, .. } = event;
        let (pipeline, stage, attempts) = (queue.pipeline, queue.stage, record.attempts);
        Ok(View {
            id,
            pipeline,
            stage,
            state,
            reason,
            error,
            attempts,
            trace_id: None,
            cost_usd: None,
            meta,
            result,
            history,
        })
    }

    async fn entry(&self, id: &str, entry: &Entry) -> Result<Map<String, Value>, Error> {
        let Ok(Value::Object(mut shown)) = serde_json::to_value(entry) else {
            return Ok(Map::new());
        };
        shown.insert("at".into(), timestamp(entry.at).into());
        if let Happening::Replayed { replaced: Some(edition), .. } = entry.what
            && let Some(old) = self.store.body(id, &replaced_body(edition)).await?
            && old.bytes.len() <= LARGEST_REPLACED_SHOWN
        {
            shown.insert(
                "replaced_input".into(),
                serde_json::from_str(body::as_json(&old).get()).unwrap_or_default(),
            );
        }
        Ok(shown)
    }
}

fn timestamp(at: Millis) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at.unsigned_abs()))
        .to_string()
}
