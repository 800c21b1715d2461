//! What leaves the board for people and their tools: logs, traces and alerts.

pub mod logs;
pub mod traces;
pub mod webhook;

use crate::config::process_env;

/// An empty variable is as good as none.
fn variable(name: &str) -> Option<String> {
    process_env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
