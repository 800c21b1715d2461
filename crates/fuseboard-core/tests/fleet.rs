//! Shared breakers, through a real Redis. Members sync by hand, so that the order of events is fixed.
#![cfg(test)]
#![cfg(feature = "redis")]

#[path = "support/redis.rs"]
mod server;

use fuseboard_core::{
    Policy, Share,
    breaker::{Breaker, Config, Outcome, State},
    fleet::Fleet,
    retry,
};
use server::{Cable, RedisServer};
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

struct Member {
    policy: Policy,
    fleet: Fleet,
}

impl Member {
    async fn join(url: &str, config: &Config) -> Self {
        let policy = Policy::builder().breaker(config.clone()).retry(retry::Config::off());
        let policy = policy.build().unwrap();
        let member = Self { fleet: Fleet::new(url, [("b", &policy)]).unwrap(), policy };
        member.state().await;
        member
    }

    /// `S` is a success and `F` a failure.
    fn calls(&self, results: &str) -> &Self {
        results.chars().for_each(|result| call(self.policy.breaker(), result));
        self
    }

    async fn state(&self) -> State {
        while self.fleet.sync().await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.policy.breaker().state()
    }
}

fn call(breaker: &Breaker, result: char) {
    let outcome = if result == 'S' { Outcome::Success } else { Outcome::Failure };
    breaker.acquire().unwrap().finish(outcome);
}

/// Opens it, as though a whole pause ago.
fn pause_is_over(server: &RedisServer, member: &Member) {
    assert_eq!(member.policy.breaker().state(), State::Open);
    let mut stored: serde_json::Value =
        serde_json::from_str(&server.ask::<String>("GET {fuseboard}:breaker:b")).unwrap();
    stored["since"] = (stored["since"].as_u64().unwrap() - 60_000).into();
    stored["generation"] = 99.into();
    stored["cause"] = "manual".into();
    server.ask::<()>(&format!("SET {{fuseboard}}:breaker:b {stored}"));
}

#[tokio::test]
async fn a_fleet_opens_at_the_same_result_as_one_breaker_would() {
    let server = RedisServer::default();
    let mut random = fastrand::Rng::with_seed(1);
    let rate = || Config::new().failure_rate(Share::percent(60));
    for round in 0..30 {
        let config = match round % 3 {
            0 => Config::new().consecutive_failures(4),
            1 => rate().last_calls(7),
            _ => rate().min_calls(9).window(Duration::from_secs(3600)),
        };
        let url = format!("{}?prefix=round{round}", server.url());
        let members = [Member::join(&url, &config).await, Member::join(&url, &config).await];
        let alone = Breaker::new(config).unwrap();
        while alone.state() == State::Closed {
            // Both see a call, so that neither's own window is a sample that could open by chance.
            let result = if random.f64() < 0.7 { "F" } else { "S" };
            for member in &members {
                if alone.state() == State::Closed {
                    call(&alone, result.chars().next().unwrap());
                    assert_eq!(member.calls(result).state().await, alone.state(), "round {round}");
                }
            }
        }
        assert_eq!([members[0].state().await, members[1].state().await], [State::Open; 2]);
    }
}

#[tokio::test]
async fn a_success_that_is_reported_late_does_not_end_a_later_streak() {
    let (server, config) = (RedisServer::default(), Config::new().consecutive_failures(3));
    let (first, second) =
        (Member::join(&server.url(), &config).await, Member::join(&server.url(), &config).await);
    // A full Redis changes nothing.
    server.ask::<()>("CONFIG SET maxmemory 1");
    first.calls("S");
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(second.calls("FF").state().await, State::Closed);
    assert_eq!(first.calls("F").state().await, State::Open);
}

#[tokio::test]
async fn probes_are_shared_and_their_successes_add_up() {
    let (server, config) =
        (RedisServer::default(), Config::new().consecutive_failures(1).probes(2));
    let (first, second) =
        (Member::join(&server.url(), &config).await, Member::join(&server.url(), &config).await);
    first.calls("F").state().await;
    pause_is_over(&server, &first);
    assert_eq!([first.state().await, second.state().await], [State::HalfOpen; 2]);
    let held = [(); 2].map(|()| first.policy.breaker().acquire().unwrap());
    first.state().await;
    second.state().await;
    assert!(second.policy.breaker().check().is_err());
    drop(held);
    assert_eq!(first.calls("S").state().await, State::HalfOpen);
    second.state().await;
    assert_eq!(second.calls("S").state().await, State::Closed);
    assert_eq!(first.state().await, State::Closed);
}

#[tokio::test]
async fn a_redis_that_is_always_slow_still_lets_a_probe_close_the_breaker() {
    let (server, config) =
        (RedisServer::default(), Config::new().consecutive_failures(1).probes(1));
    let (cable, near) = (Cable::to(server.port), Member::join(&server.url(), &config).await);
    near.calls("F").state().await;
    pause_is_over(&server, &near);
    cable.delay_ms.store(80, Relaxed);
    let far = Member::join(&cable.url(), &config).await;
    assert_eq!(far.fleet.during(far.policy.call(async || Ok::<_, ()>(1)).run()).await, Ok(1));
    assert_eq!(near.state().await, State::Closed);
}

#[tokio::test]
async fn a_member_that_was_cut_off_opens_the_fleet_only_if_nobody_has_succeeded() {
    for (elsewhere, expected) in [("S", State::Closed), ("", State::Open)] {
        let (server, config) = (RedisServer::default(), Config::new().consecutive_failures(2));
        let cable = Cable::to(server.port);
        let (cut, other) =
            (Member::join(&cable.url(), &config).await, Member::join(&server.url(), &config).await);
        cable.is_cut.store(true, Relaxed);
        assert!(cut.calls("FF").fleet.sync().await.is_err() && cut.fleet.error().is_some());
        assert_eq!(cut.policy.breaker().state(), State::Open);
        other.calls(elsewhere).state().await;
        cable.is_cut.store(false, Relaxed);
        assert_eq!([cut.state().await, other.state().await], [expected; 2]);
    }
}

#[tokio::test]
async fn a_persons_word_wins_over_a_change_made_meanwhile() {
    let (server, config) = (RedisServer::default(), Config::new().consecutive_failures(1));
    let (first, second) =
        (Member::join(&server.url(), &config).await, Member::join(&server.url(), &config).await);
    second.policy.breaker().force_open();
    first.calls("F").state().await;
    assert_eq!([second.state().await, first.state().await], [State::ForcedOpen; 2]);
    first.policy.reset();
    assert_eq!([first.state().await, second.state().await], [State::Closed; 2]);
}

#[tokio::test]
async fn work_runs_without_redis_and_the_error_keeps_the_password() {
    let mut server = RedisServer::start("--requirepass right");
    let (policy, runs) = (Policy::builder().build().unwrap(), AtomicUsize::new(0));
    for (password, error_lasts) in
        [("right", None), ("secret", Some(true)), ("secret", Some(false))]
    {
        if error_lasts == Some(false) {
            server.kill();
        }
        let url = server.url().replace("//", &format!("//:{password}@"));
        let fleet = Fleet::new(&url, [("b", &policy)]).unwrap();
        fleet.during(async { runs.fetch_add(1, Relaxed) }).await;
        assert_eq!(fleet.error().map(|error| error.is_lasting()), error_lasts);
        assert!(!format!("{fleet:?} {:?}", fleet.error()).contains("secret"));
    }
    assert_eq!(runs.into_inner(), 3);
}

#[tokio::test]
async fn a_process_that_ends_with_the_deciding_failure_has_opened_the_breaker() {
    let (server, config) = (RedisServer::default(), Config::new().consecutive_failures(2));
    // Which of two tasks reports the failure is left to chance.
    for round in 0..20 {
        let url = format!("{}?prefix=round{round}", server.url());
        for _ in 0..2 {
            let process = Member::join(&url, &config).await;
            process.fleet.during(async { _ = process.calls("F") }).await;
        }
        assert_eq!(Member::join(&url, &config).await.state().await, State::Open);
    }
}
