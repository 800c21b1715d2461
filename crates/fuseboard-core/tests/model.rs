//! Holds the machines to models that keep everything and recount it at every step.
#![cfg(test)]

use fuseboard_core::{
    Share,
    breaker::{self, Outcome, State},
    bulkhead, retry,
};
use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use std::time::{Duration, Instant};

/// Times are whole seconds, and every window divides into slots that a second is a multiple of.
#[derive(Clone, Debug)]
struct Settings {
    streak: Option<usize>,
    failure_percent: Option<usize>,
    slow: Option<(u64, usize)>,
    min_calls: usize,
    window: Result<u64, usize>,
    open_for: u64,
    probes: usize,
    probe_timeout: u64,
}

#[derive(Clone, Debug)]
enum Step {
    Begin,
    End(usize, Outcome, u64),
    Call(Outcome, u64),
    Advance(u64),
    ForceOpen,
    Reset,
}

struct Model {
    settings: Settings,
    state: State,
    since: u64,
    /// Calls admitted in this state and not ended: id and start.
    running: Vec<(usize, u64)>,
    /// Results in this state: when, failed, slow.
    results: Vec<(u64, bool, bool)>,
}

impl Model {
    fn enter(&mut self, state: State, now: u64) {
        if state != self.state {
            (self.state, self.since, self.running, self.results) = (state, now, vec![], vec![]);
        }
    }

    fn tick(&mut self, now: u64) {
        let stuck =
            self.running.iter().any(|&(_, began)| now - began >= self.settings.probe_timeout);
        match self.state {
            State::HalfOpen if stuck => self.enter(State::Open, now),
            State::Open if now - self.since >= self.settings.open_for => {
                self.enter(State::HalfOpen, now)
            }
            _ => {}
        }
    }

    fn begin(&mut self, id: usize, now: u64) -> bool {
        let room = self.running.len() + self.results.len() < self.settings.probes;
        let admitted = self.state == State::Closed || (self.state == State::HalfOpen && room);
        if admitted {
            self.running.push((id, now));
        }
        admitted
    }

    fn end(&mut self, id: usize, outcome: Outcome, took: u64, now: u64) {
        let Some(index) = self.running.iter().position(|call| call.0 == id) else { return };
        self.running.remove(index);
        if outcome == Outcome::Neutral {
            return;
        }
        let s = self.settings.clone();
        let failed = outcome == Outcome::Failure;
        self.results.push((now, failed, s.slow.is_some_and(|(limit, _)| took >= limit)));
        let too_slow = |results: &[(u64, bool, bool)]| {
            s.slow.is_some_and(|(_, rate)| {
                results.iter().filter(|r| r.2).count() * 100 >= rate * results.len()
            })
        };
        if self.state == State::HalfOpen {
            if failed || self.results.len() == s.probes {
                self.enter(
                    if failed || too_slow(&self.results) { State::Open } else { State::Closed },
                    now,
                );
            }
            return;
        }
        let (seen, min_calls): (Vec<_>, _) = match s.window {
            Ok(length) => {
                (self.results.iter().copied().filter(|r| now - r.0 < length).collect(), s.min_calls)
            }
            Err(last) => {
                (self.results.iter().copied().rev().take(last).collect(), s.min_calls.min(last))
            }
        };
        let streak = self.results.iter().rev().take_while(|r| r.1).count();
        let failing = s
            .failure_percent
            .is_some_and(|rate| seen.iter().filter(|r| r.1).count() * 100 >= rate * seen.len());
        if s.streak.is_some_and(|limit| streak >= limit)
            || (seen.len() >= min_calls && (failing || too_slow(&seen)))
        {
            self.enter(State::Open, now);
        }
    }
}

fn config(s: &Settings) -> breaker::Config {
    let secs = Duration::from_secs;
    let mut config = breaker::Config::off()
        .min_calls(s.min_calls as u32)
        .open_for(secs(s.open_for))
        .probes(s.probes as u32)
        .probe_timeout(secs(s.probe_timeout));
    config = match s.window {
        Ok(length) => config.window(secs(length)),
        Err(last) => config.last_calls(last as u32),
    };
    if let Some(streak) = s.streak {
        config = config.consecutive_failures(streak as u32);
    }
    if let Some(percent) = s.failure_percent {
        config = config.failure_rate(Share::percent(percent as u32));
    }
    if let Some((limit, percent)) = s.slow {
        config = config.slow_call(secs(limit)).slow_rate(Share::percent(percent as u32));
    }
    config
}

prop_compose! {
    fn settings()(
        streak in option::of(1..6usize),
        failure_percent in option::of(1..=100usize),
        slow in option::of((1..4u64, 1..=100usize)),
        min_calls in 1..8usize,
        window in prop_oneof![prop::sample::select(vec![2, 5, 10, 20]).prop_map(Ok), (1..8usize).prop_map(Err)],
        open_for in 1..6u64,
        probes in 1..4usize,
        probe_timeout in 1..10u64,
    ) -> Settings {
        Settings { streak, failure_percent, slow, min_calls, window, open_for, probes, probe_timeout }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = || prop_oneof![4 => Just(Outcome::Success), 3 => Just(Outcome::Failure), 1 => Just(Outcome::Neutral)];
    prop_oneof![
        10 => Just(Step::Begin),
        10 => (0..8usize, outcome(), 0..4u64).prop_map(|(which, outcome, took)| Step::End(which, outcome, took)),
        30 => (outcome(), 0..4u64).prop_map(|(outcome, took)| Step::Call(outcome, took)),
        15 => (1..8u64).prop_map(Step::Advance),
        1 => Just(Step::ForceOpen),
        3 => Just(Step::Reset),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default() })]

    /// On the system's clock, so that successes pass without the lock. No limit on time is ever reached.
    #[test]
    fn a_shared_breaker_decides_as_its_machine_does(settings in settings(), steps in vec(step(), 1..200)) {
        let settings = Settings { slow: None, open_for: 9999, window: settings.window.map(|_| 9999), ..settings };
        let (log, changes) = std::sync::mpsc::channel();
        let shared = breaker::Breaker::with_listener(config(&settings), move |it| log.send(it.cause).unwrap()).unwrap();
        let (mut machine, now, mut calls) = (breaker::Machine::new(config(&settings)).unwrap(), Instant::now(), vec![]);
        for step in steps {
            if let Step::Begin | Step::Call(..) = step {
                calls.extend(shared.acquire().ok().zip(machine.admit(now).ok()));
            }
            match step {
                Step::End(.., outcome, _) | Step::Call(outcome, _) if !calls.is_empty() => {
                    let which = if let Step::End(which, ..) = step { which } else { calls.len() - 1 };
                    let (permit, ticket) = calls.remove(which % calls.len());
                    permit.finish(outcome);
                    machine.finish(ticket, outcome, Duration::ZERO, now);
                }
                Step::Reset | Step::Advance(1..4) => _ = (shared.reset(), machine.reset(now)),
                _ => {}
            }
            prop_assert_eq!(shared.state(), machine.state(now));
            prop_assert_eq!(changes.try_recv().ok(), machine.poll_change().map(|it| it.cause));
        }
    }

    #[test]
    fn the_breaker_follows_the_model(settings in settings(), steps in vec(step(), 1..200)) {
        let mut breaker = breaker::Machine::new(config(&settings)).unwrap();
        let mut model = Model { settings, state: State::Closed, since: 0, running: vec![], results: vec![] };
        let (origin, mut second) = (Instant::now(), 0);
        let (mut tickets, mut announced) = (vec![], State::Closed);
        for (id, step) in steps.into_iter().enumerate() {
            let now = origin + Duration::from_secs(second);
            if let Step::Begin | Step::Call(..) = step {
                let ticket = breaker.admit(now);
                prop_assert_eq!(ticket.is_ok(), model.begin(id, second));
                tickets.extend(ticket.map(|ticket| (id, ticket)));
            }
            let ending = match step {
                Step::End(which, outcome, took) if !tickets.is_empty() => Some((which % tickets.len(), outcome, took)),
                Step::Call(outcome, took) => tickets.iter().position(|t| t.0 == id).map(|at| (at, outcome, took)),
                _ => None,
            };
            if let Some((index, outcome, took)) = ending {
                let (id, ticket) = tickets.remove(index);
                breaker.finish(ticket, outcome, Duration::from_secs(took), now);
                model.end(id, outcome, took, second);
            }
            match step {
                Step::Advance(seconds) => (0..seconds).for_each(|_| {
                    second += 1;
                    model.tick(second);
                }),
                Step::ForceOpen => {
                    breaker.force_open(now);
                    model.enter(State::ForcedOpen, second);
                }
                Step::Reset => {
                    breaker.reset(now);
                    model.enter(State::Closed, second);
                }
                _ => {}
            }
            prop_assert_eq!(breaker.state(origin + Duration::from_secs(second)), model.state);
            while let Some(change) = breaker.poll_change() {
                prop_assert_eq!(change.from, announced);
                announced = change.to;
            }
            prop_assert_eq!(announced, model.state);
        }
    }

    #[test]
    fn a_wait_stays_within_its_jitter_and_max_delay(
        delay in 0..5_000u64, max_delay in 0..60_000u64, jitter in 0..=100u32, made in 1..200u32,
        hint in option::of(1..90_000u64), seed: u64,
    ) {
        let ms = Duration::from_millis;
        let config = retry::Config::new().attempts(200).delay(ms(delay)).max_delay(ms(max_delay));
        let mut retries = retry::Machine::new(config.jitter(Share::percent(jitter)), seed).unwrap();
        let Some(wait) = retries.wait(made, hint.map(ms)) else {
            prop_assert!(hint > Some(max_delay));
            return Ok(());
        };
        prop_assert!(wait <= ms(max_delay));
        if let Some(hint) = hint {
            prop_assert!(wait >= ms(hint));
        } else {
            let base = (delay as f64 * 2f64.powi(made as i32 - 1)).min(max_delay as f64);
            prop_assert!((wait.as_secs_f64() * 1000.0 - base).abs() <= base * f64::from(jitter) / 100.0 + 0.001);
        }
    }

    #[test]
    fn the_bulkhead_follows_the_model(slots in 1..4usize, places in 0..4usize, steps in vec(0..4u8, 1..100)) {
        let config = bulkhead::Config::new().max_concurrent(slots as u32).max_waiting(places as u32);
        let mut bulkhead = bulkhead::Machine::new(config.max_wait(Duration::from_secs(5))).unwrap();
        let (origin, mut inside, mut line) = (Instant::now(), 0, Vec::new());
        for (second, step) in steps.into_iter().enumerate() {
            let now = origin + Duration::from_secs(second as u64);
            while line.first().is_some_and(|&(arrived, _)| second - arrived >= 5) {
                prop_assert_eq!(bulkhead.expire(now), Some(line.remove(0).0));
            }
            prop_assert_eq!(bulkhead.expire(now), None);
            match step {
                0 | 1 if bulkhead.try_enter() => inside += 1,
                0 | 1 => {
                    let ticket = bulkhead.wait(second, now);
                    prop_assert_eq!((inside, ticket.is_ok()), (slots, line.len() < places));
                    line.extend(ticket.map(|ticket| (second, ticket)));
                }
                2 if !line.is_empty() => prop_assert_eq!(bulkhead.leave(), Some(line.remove(0).0)),
                2 if inside > 0 => {
                    prop_assert_eq!(bulkhead.leave(), None);
                    inside -= 1;
                }
                _ => if let Some((waiter, ticket)) = line.pop() {
                    prop_assert_eq!(bulkhead.cancel(ticket), Some(waiter));
                },
            }
            prop_assert!(inside <= slots);
            prop_assert_eq!((bulkhead.in_flight(), bulkhead.waiting()), (inside, line.len()));
        }
    }
}

#[test]
fn the_retry_budget_is_a_floor_plus_a_share_of_recent_calls() {
    let mut retries = retry::Machine::new(retry::Config::new(), 0).unwrap();
    let now = Instant::now();
    (0..1000).for_each(|_| retries.record_call(now));
    let mut granted = |now| (0..1000).filter(|_| retries.spend(now)).count();
    assert_eq!(granted(now), 100 + 200);
    assert_eq!(granted(now + Duration::from_secs(9)), 0);
    assert_eq!(granted(now + Duration::from_secs(10)), 100);
}

#[test]
fn the_longest_durations_do_not_overflow() {
    let config = retry::Config::new().delay(Duration::MAX).max_delay(Duration::MAX).attempts(1000);
    let mut retries = retry::Machine::new(config, 0).unwrap();
    assert!(retries.wait(999, None).is_some());
    assert_eq!(retries.wait(1, Some(Duration::MAX)), Some(Duration::MAX));

    let config = breaker::Config::new()
        .open_for(Duration::MAX)
        .window(Duration::MAX)
        .consecutive_failures(1);
    let (mut breaker, now) = (breaker::Machine::new(config).unwrap(), Instant::now());
    let ticket = breaker.admit(now).unwrap();
    breaker.finish(ticket, Outcome::Failure, Duration::MAX, now);
    assert_eq!(breaker.check(now).unwrap_err().retry_after, Duration::MAX);
}
