use fuseboard_store::LEASE;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Work that one board does for the whole fleet. A board with a store of its own does all of it.
pub(crate) struct Duties(Option<Mutex<Roster>>);

struct Roster {
    held: Vec<String>,
    /// When the latest pulse ended, however it went.
    asked: Instant,
}

impl Duties {
    pub(crate) fn new(is_shared: bool) -> Self {
        let roster = Roster { held: Vec::new(), asked: Instant::now() };
        Self(is_shared.then(|| roster.into()))
    }

    pub(crate) fn holds(&self, duty: &str) -> bool {
        self.0.as_ref().is_none_or(|roster| {
            let roster = roster.lock();
            roster.is_awake() && roster.held.iter().any(|held| held == duty)
        })
    }

    /// With no answer, a board keeps what it held: if the store is down, nobody else can take it.
    pub(super) fn heard(&self, held: Option<Vec<String>>) {
        let Some(mut roster) = self.0.as_ref().map(Mutex::lock) else { return };
        if held.is_some() || !roster.is_awake() {
            roster.held = held.unwrap_or_default();
        }
        roster.asked = Instant::now();
    }
}

impl Roster {
    /// A process that was frozen may have lost its duties meanwhile.
    fn is_awake(&self) -> bool {
        self.asked.elapsed() < LEASE * 3 / 4
    }
}
