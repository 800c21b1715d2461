//! What one board has seen that the others' decisions and alerts depend on. A sign's name is its kind
//! and an upstream or agent, and its text begins with a time. The words are part of the store's format.

use crate::Board;
use fuseboard_store::Millis;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

/// The time of the latest sign of each name, whether it was put up here or read.
#[derive(Default)]
pub(super) struct Known(HashMap<String, Millis>);

/// A time that is worked out anew can differ by this much.
const ROUNDING: Millis = 5;

impl Known {
    pub(super) fn news(&self, board: &Board) -> Vec<(String, String)> {
        let mut signs = Vec::new();
        let mut add = |kind: &str, of: &str, at: Millis, text: &str| {
            let name = format!("{kind}/{of}");
            if self.0.get(&name).is_none_or(|known| at > known + ROUNDING) {
                signs.push((name, format!("{at} {text}")));
            }
        };
        for upstream in board.upstreams() {
            if let Some(at) = upstream.signs.last_served() {
                add("served", upstream.name(), board.clock.at(at), "");
            }
            if let Some((at, error)) = upstream.history.last_error() {
                add("error", upstream.name(), board.clock.at(at), &error);
            }
        }
        for agent in board
            .agents()
            .filter(|it| it.account.as_ref().is_some_and(|it| it.is_refusing(board.clock.now())))
        {
            add("refusing", agent.name(), board.clock.now(), "");
        }
        signs
    }

    pub(super) fn read(&mut self, board: &Board, (name, text): (String, String)) -> Option<()> {
        let ((kind, of), (at, text)) = (name.split_once('/')?, text.split_once(' ')?);
        let (at, now) = (at.parse::<Millis>().ok()?, board.clock.now());
        let upstream = || board.upstream(of);
        let age = Duration::from_millis(now.saturating_sub(at).try_into().unwrap_or(0));
        let instant = Instant::now().checked_sub(age)?;
        match kind {
            "served" => upstream()?.signs.served_elsewhere(instant),
            "error" => upstream()?.history.failed_elsewhere(text, instant),
            "refusing" => board.agent(of)?.account.as_ref()?.refused_elsewhere(at, now),
            _ => return None,
        }
        let known = self.0.entry(name).or_default();
        *known = at.min(now).max(*known);
        Some(())
    }
}
