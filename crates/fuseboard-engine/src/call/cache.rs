//! The last good answers, kept in memory for the last resort `cache`. When they outgrow their
//! bytes, the least recently used go first. A key is a hash, so no credential is kept.

use super::{Call, Payload};
use crate::headers::{self, is_credential};
use blake3::{Hash, Hasher};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use lru::LruCache;
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// Roughly what an entry and a header take beyond their text.
const ENTRY_OVERHEAD: usize = 384;
const HEADER_OVERHEAD: usize = 160;

pub(crate) struct Cache {
    max_bytes: usize,
    kept: Mutex<Kept>,
}

struct Kept {
    entries: LruCache<Hash, Entry>,
    bytes: usize,
}

/// Where one call's answer belongs.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    key: Hash,
    request: &'a HeaderMap,
    max_age: Duration,
}

pub(super) struct Entry {
    key: Hash,
    answer: Response<Bytes>,
    /// Of the request headers that the answer depends on.
    variant: Hash,
    stored: Instant,
}

impl<'a> Slot<'a> {
    pub(super) fn new(agent: &str, call: &'a Call, max_age: Duration) -> Self {
        let mut key = Hasher::new();
        add(&mut key, agent.as_bytes());
        add(&mut key, call.caller.as_deref().unwrap_or_default().as_bytes());
        match &call.payload {
            Payload::Service { method, path, query, body } => {
                for part in [method.as_str(), path, query.as_deref().unwrap_or_default()] {
                    add(&mut key, part.as_bytes());
                }
                add(&mut key, body);
            }
            Payload::Model(request) => {
                add(&mut key, request.route().path().as_bytes());
                add(&mut key, request.body());
            }
            Payload::Prompt { request, .. } => add(&mut key, request.body()),
        }
        let mut credentials: Vec<_> =
            call.headers.keys().filter(|name| is_credential(name)).cloned().collect();
        credentials.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        Self { key: add_headers(key, &call.headers, credentials), request: &call.headers, max_age }
    }

    /// An entry that lacks only its body. A part of an answer, or a 304, is no use to the next call.
    pub(super) fn entry(self, status: StatusCode, headers: &HeaderMap) -> Option<Entry> {
        let varies_with_anything = headers::list(headers, &header::VARY).any(|name| name == "*");
        if !status.is_success() || status == StatusCode::PARTIAL_CONTENT || varies_with_anything {
            return None;
        }
        let mut answer = Response::new(Bytes::new());
        *answer.status_mut() = status;
        for (name, value) in headers.iter().filter(|(name, _)| {
            *name != header::SET_COOKIE && !name.as_str().starts_with("fuseboard-cost-")
        }) {
            // Copied, since the original keeps a connection's whole read buffer alive.
            answer.headers_mut().append(name, HeaderValue::from_bytes(value.as_bytes()).ok()?);
        }
        Some(Entry {
            key: self.key,
            variant: self.variant(headers),
            answer,
            stored: Instant::now(),
        })
    }

    fn variant(&self, answer: &HeaderMap) -> Hash {
        let encoded =
            answer.contains_key(header::CONTENT_ENCODING).then_some(header::ACCEPT_ENCODING);
        add_headers(
            Hasher::new(),
            self.request,
            headers::list(answer, &header::VARY).chain(encoded),
        )
    }
}

impl Cache {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, kept: Mutex::new(Kept { entries: LruCache::unbounded(), bytes: 0 }) }
    }

    pub(super) fn store(&self, mut entry: Entry, body: &[u8]) {
        *entry.answer.body_mut() = Bytes::copy_from_slice(body);
        let mut kept = self.kept.lock();
        kept.bytes -= kept.entries.pop(&entry.key).map_or(0, |older| older.size());
        if entry.size() > self.max_bytes {
            return;
        }
        kept.bytes += entry.size();
        kept.entries.put(entry.key, entry);
        while kept.bytes > self.max_bytes
            && let Some((_, oldest)) = kept.entries.pop_lru()
        {
            kept.bytes -= oldest.size();
        }
    }

    pub(super) fn find(&self, slot: &Slot) -> Option<Response<Bytes>> {
        let mut kept = self.kept.lock();
        let entry = kept.entries.get(&slot.key)?;
        let age = entry.stored.elapsed();
        (age < slot.max_age && entry.variant == slot.variant(entry.answer.headers())).then(|| {
            let mut answer = entry.answer.clone();
            answer.headers_mut().insert(header::AGE, age.as_secs().into());
            answer
        })
    }
}

impl Entry {
    fn size(&self) -> usize {
        let header = |(name, value): (&HeaderName, &HeaderValue)| {
            HEADER_OVERHEAD + name.as_str().len() + value.len()
        };
        ENTRY_OVERHEAD
            + self.answer.body().len()
            + self.answer.headers().iter().map(header).sum::<usize>()
    }
}

/// The length goes first, so that no two lists of parts hash alike.
fn add(hasher: &mut Hasher, part: &[u8]) {
    hasher.update(&part.len().to_le_bytes()).update(part);
}

fn add_headers(
    mut hasher: Hasher,
    headers: &HeaderMap,
    names: impl IntoIterator<Item = HeaderName>,
) -> Hash {
    for name in names {
        for value in headers.get_all(&name) {
            add(&mut hasher, name.as_ref());
            add(&mut hasher, value.as_bytes());
        }
    }
    hasher.finalize()
}
