//! Holding a body whole, within a limit.

use bytes::{Bytes, BytesMut};

/// Joins chunks, and copies nothing if there is only one.
#[derive(Debug)]
pub struct Held {
    first: Bytes,
    joined: BytesMut,
    room: usize,
}

#[derive(Debug)]
pub struct TooLarge;

impl Held {
    pub fn new(limit: usize) -> Self {
        Self { first: Bytes::new(), joined: BytesMut::new(), room: limit }
    }

    pub fn push(&mut self, chunk: Bytes) -> Result<(), TooLarge> {
        self.room = self.room.checked_sub(chunk.len()).ok_or(TooLarge)?;
        if self.first.is_empty() && self.joined.is_empty() {
            self.first = chunk;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.first));
            self.joined.extend_from_slice(&chunk);
        }
        Ok(())
    }

    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.first } else { self.joined.freeze() }
    }
}
