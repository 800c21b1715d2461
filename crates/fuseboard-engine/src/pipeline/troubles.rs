use parking_lot::Mutex;
use std::collections::BTreeMap;

/// Why each of a pipeline's topics is not working, if it is not. A topic goes by its key in the config.
pub struct Troubles {
    pipeline: String,
    by_topic: Mutex<BTreeMap<&'static str, Option<String>>>,
}

impl Troubles {
    pub(super) fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.into(), by_topic: Mutex::default() }
    }

    /// Logs its beginning and its end.
    pub fn set(&self, topic: &'static str, trouble: Option<String>) {
        let (pipeline, before) =
            (&self.pipeline, self.by_topic.lock().insert(topic, trouble.clone()));
        match (before.flatten(), trouble) {
            (None, Some(why)) => tracing::error!(pipeline, "`{topic}` waits: {why}"),
            (Some(_), None) => tracing::info!(pipeline, "`{topic}` works again"),
            _ => {}
        }
    }

    pub(super) fn all(&self) -> BTreeMap<&'static str, Option<String>> {
        self.by_topic.lock().clone()
    }
}
