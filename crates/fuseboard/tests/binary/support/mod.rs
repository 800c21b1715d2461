mod board;
#[path = "../../../../fuseboard-core/tests/support/redis.rs"]
mod redis_server;
mod service;

pub use board::{Answer, Board, fuseboard, run};
pub use redis_server::RedisServer;
pub use service::{Service, reply};

use std::time::{Duration, Instant};

/// Generous, so that a busy machine fails no test. Nothing is judged by how long it took.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub const COMPLETION: &str =
    r#"{"choices":[{"message":{"role":"assistant","content":"hi"},"finish_reason":"stop"}]}"#;

/// 100 tokens of output.
pub const PRICED: &str = r#"{"choices":[{"message":{"role":"assistant","content":"hi"},"finish_reason":"stop"}],
    "usage":{"prompt_tokens":0,"completion_tokens":100}}"#;
