//! Whether the server is set up to keep what it has accepted.

use super::{ASK, QUICK, Redis};
use fuseboard_core::fleet::Error;
use std::collections::HashMap;

impl Redis {
    /// Checks that the store can be used, and returns a sentence for each setting that can lose work.
    pub async fn inspect(&self) -> Result<Vec<String>, Error> {
        let mut script = self.script(&ASK);
        self.quick.run::<()>(script.arg("switches"), QUICK).await?;
        let (mut risks, server) = (Vec::new(), &self.quick.address);
        for (name, safe, loss) in [
            ("appendonly", "yes", "a restart loses what it accepted since its last snapshot"),
            ("appendfsync", "always", "a crash of its machine loses the latest accepted events"),
            ("maxmemory-policy", "noeviction", "it may drop accepted events when it is full"),
        ] {
            let read = self.quick.ask(QUICK, |mut commands| async move {
                let mut get = redis::cmd("CONFIG");
                get.arg("GET").arg(name).query_async::<HashMap<String, String>>(&mut commands).await
            });
            match read.await.ok().and_then(|mut found| found.remove(name)) {
                Some(value) if value == safe => {}
                Some(value) => risks
                    .push(format!("{server} has `{name} {value}`, so {loss}; set `{name} {safe}`")),
                None => risks.push(format!(
                    "{server} does not show `{name}`; unless it is `{safe}`, {loss}"
                )),
            }
        }
        Ok(risks)
    }
}
