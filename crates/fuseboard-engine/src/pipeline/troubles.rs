use parking_lot::Mutex;
use std::collections::BTreeMap;

/// Why each of a pipeline's topics is not working, if it is not. A topic goes by its key in the config.
pub(super) struct Troubles {
    pipeline: String,
    by_topic: Mutex<BTreeMap<&'static str, Option<String>>>,
}

impl Troubles {
    pub(super) fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.into(), by_topic: Mutex::default() }
    }

    /// Logs its beginning and its end.
    pub(super) fn set(&self, topic: &'static str, trouble: Option<String>) {
        let (pipeline, mut by_topic) = (&self.pipeline, self.by_topic.lock());
        let Some(known) = by_topic.get_mut(topic) else { return };
        match (std::mem::replace(known, trouble.clone()), trouble) {
            (None, Some(why)) => tracing::error!(pipeline, "`{topic}` waits: {why}"),
            (Some(_), None) => tracing::info!(pipeline, "`{topic}` works again"),
            _ => {}
        }
    }

    /// After a reload, a topic that has left the config has no more trouble.
    pub(super) fn set_topics(&self, topics: [(&'static str, bool); 3]) {
        let mut by_topic = self.by_topic.lock();
        for (topic, is_there) in topics {
            if is_there {
                _ = by_topic.entry(topic).or_default()
            } else {
                _ = by_topic.remove(topic)
            }
        }
    }

    pub(super) fn all(&self) -> BTreeMap<&'static str, Option<String>> {
        self.by_topic.lock().clone()
    }
}
