//! `to` and `dead_letters`.

use super::{
    Topic,
    client::{Complaints, settings},
};
use fuseboard_engine::pipeline::{Message, Outlet, Undelivered};
use futures_util::future::BoxFuture;
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use std::{sync::Arc, time::Duration};
use tokio::sync::RwLock;

const DEFAULTS: &[(&str, &str)] = &[
    // A longer wait belongs in the outbox, where it shows and outlasts a restart.
    ("message.timeout.ms", "10000"),
    // Puts a key in the same partition as Java's clients do.
    ("partitioner", "murmur2_random"),
];

struct Producer {
    name: String,
    topic: String,
    client: FutureProducer<Complaints>,
    complaints: Complaints,
    /// Held for writing by a message that must travel alone.
    company: RwLock<()>,
}

pub fn outlet(topic: &Topic) -> anyhow::Result<Arc<dyn Outlet>> {
    let complaints = Complaints::default();
    let mut settings = settings(topic, DEFAULTS);
    // Two names for one setting would be applied in no known order.
    if settings.get("delivery.timeout.ms").is_some() {
        settings.remove("message.timeout.ms");
    }
    Ok(Arc::new(Producer {
        name: format!("kafka:{}", topic.name),
        topic: topic.name.clone(),
        client: settings.create_with_context(complaints.clone())?,
        complaints,
        company: RwLock::new(()),
    }))
}

impl Outlet for Producer {
    fn name(&self) -> &str {
        &self.name
    }

    fn send<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), Undelivered>> {
        Box::pin(async {
            let among_others = self.company.read().await;
            let sent = self.produce(message).await;
            drop(among_others);
            let Err(Undelivered::Refused(_)) = sent else { return sent };
            // A broker refuses a whole batch, so only a refusal of one by itself is that one's fault.
            let _alone = self.company.write().await;
            self.produce(message).await
        })
    }
}

impl Producer {
    async fn produce(&self, Message { key, value, headers }: &Message) -> Result<(), Undelivered> {
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: value.as_deref() })
        });
        let (key, payload) = (key.as_deref(), value.as_deref());
        let record =
            FutureRecord { key, payload, ..FutureRecord::to(&self.topic).headers(headers) };
        let Err((error, _)) = self.client.send(record, Duration::ZERO).await else { return Ok(()) };
        Err(match error.rdkafka_error_code() {
            Some(
                code @ (Code::MessageSizeTooLarge
                | Code::MessageBatchTooLarge
                | Code::InvalidMessageSize
                | Code::InvalidRecord
                | Code::PolicyViolation),
            ) => Undelivered::Refused(code.to_string()),
            _ => Undelivered::Unavailable(self.complaints.explain(&error)),
        })
    }
}
