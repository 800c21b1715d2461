//! The async wrapper and the tower layer, on a simulated clock.
#![cfg(test)]
#![cfg(feature = "tower")]

use fuseboard_core::{
    Judgement, Policy, Share, Verdict,
    breaker::{self, Breaker, Outcome, State},
    bulkhead,
    policy::{Builder, Error, Refusal},
    retry,
    tower::{PolicyLayer, Rules},
};
use std::{
    future::{pending, ready},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

const SECOND: Duration = Duration::from_secs(1);

fn policy(failures: u32) -> Builder {
    Policy::builder()
        .breaker(breaker::Config::new().consecutive_failures(failures).probes(1))
        .retry(retry::Config::new().jitter(Share::percent(0)))
}

/// Makes a call that always fails so, and returns the second at which each attempt began.
async fn attempts_at(policy: &Policy, judgement: impl Into<Judgement>) -> Vec<u64> {
    let (start, judgement, mut seconds) = (Instant::now(), judgement.into(), vec![]);
    let operation = || {
        seconds.push(start.elapsed().as_secs());
        ready(Err::<(), _>(()))
    };
    policy.call(operation).judge(|_| judgement).run().await.unwrap_err();
    seconds
}

fn occupy(policy: &Policy, time: Duration) -> tokio::task::JoinHandle<Result<(), Error<()>>> {
    let policy = policy.clone();
    let operation = move || async move {
        sleep(time).await;
        Ok(())
    };
    tokio::spawn(async move { policy.call(operation).run().await })
}

#[tokio::test(start_paused = true)]
async fn one_bad_payloads_retries_back_off_and_do_not_open_the_breaker() {
    let policy = policy(2).build().unwrap();
    assert_eq!(attempts_at(&policy, Verdict::Failed).await, [0, 1, 3, 7]);
    assert_eq!(policy.breaker().state(), State::Closed);
    assert_eq!(attempts_at(&policy, Verdict::Failed).await, [0]);
    assert_eq!(policy.breaker().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_that_never_left_counts() {
    let policy = policy(3).build().unwrap();
    assert_eq!(attempts_at(&policy, Judgement::new(Verdict::Failed).unsent()).await, [0, 1, 3]);
    assert_eq!(policy.breaker().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_hint_keeps_every_call_off_for_ten_minutes_at_most() {
    let policy = policy(1).build().unwrap();
    let throttled = |seconds| Judgement::new(Verdict::Throttled).with_hint(SECOND * seconds);
    assert_eq!(attempts_at(&policy, throttled(5)).await, [0, 5, 10, 15]);
    assert_eq!(attempts_at(&policy, throttled(86_400)).await, [5]);
    assert_eq!(policy.breaker().state(), State::Closed);
    assert_eq!(policy.throttled_for(), Some(SECOND * 600));
    assert!(matches!(
        occupy(&policy, SECOND).await.unwrap(),
        Err(Error::Refused(Refusal::Throttled { .. }))
    ));
    policy.reset();
    assert_eq!(occupy(&policy, SECOND).await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_retried_only_with_nothing_to_fall_back_on() {
    let policy = policy(9).timeout(SECOND).build().unwrap();
    let start = Instant::now();
    let value = policy.call(pending::<Result<_, ()>>).or_else(|error| ready(Ok(error))).await;
    assert_eq!((value, start.elapsed()), (Ok(Error::Timeout), SECOND));
    assert_eq!(policy.call(pending::<Result<(), ()>>).run().await, Err(Error::Timeout));
    assert_eq!(start.elapsed(), SECOND * (1 + 4 + 7));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_payload_skips_the_fallback() {
    let policy = policy(1).build().unwrap();
    let call = policy.call(|| ready(Err("bad"))).judge(|_| Verdict::Rejected);
    assert_eq!(call.or_else(|_| ready(Ok(1))).await, Err("bad"));
    assert_eq!(policy.breaker().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn opening_ends_the_wait_for_a_retry_and_for_a_slot() {
    let retry = retry::Config::new().delay(SECOND * 20);
    let policy =
        policy(9).retry(retry).bulkhead(bulkhead::Config::new().max_concurrent(1)).build().unwrap();
    let start = Instant::now();
    let (retried, waited) = tokio::join!(attempts_at(&policy, Verdict::Failed), async {
        let (_holder, waiter) = (occupy(&policy, SECOND * 60), occupy(&policy, SECOND));
        sleep(SECOND).await;
        policy.breaker().trip();
        waiter.await.unwrap()
    });
    assert!(matches!(waited, Err(Error::Refused(Refusal::CircuitOpen(_)))));
    assert_eq!((retried, start.elapsed(), policy.waiting()), (vec![0], SECOND, 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_bulkhead_turns_calls_away_and_leaks_no_slot() {
    let bulkhead = bulkhead::Config::new().max_concurrent(1).max_waiting(3).max_wait(SECOND * 5);
    let policy = policy(1).bulkhead(bulkhead).build().unwrap();
    let [first, cancelled, second, late, extra] =
        [3, 1, 3, 1, 1].map(|seconds| occupy(&policy, SECOND * seconds));
    let full = Err(Error::Refused(Refusal::BulkheadFull));
    assert_eq!(extra.await.unwrap(), full);
    assert_eq!((policy.in_flight(), policy.waiting()), (1, 3));
    cancelled.abort();
    assert_eq!(
        [first.await.unwrap(), late.await.unwrap(), second.await.unwrap()],
        [Ok(()), full, Ok(())]
    );
    assert_eq!(
        (policy.in_flight(), policy.waiting(), policy.breaker().state()),
        (0, 0, State::Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_probe_frees_its_slot() {
    let policy = policy(1).build().unwrap();
    policy.breaker().trip();
    sleep(SECOND * 30).await;
    timeout(SECOND, policy.call(pending::<Result<(), ()>>).run()).await.unwrap_err();
    assert_eq!(occupy(&policy, SECOND).await.unwrap(), Ok(()));
    assert_eq!(policy.breaker().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_suspect_takes_no_probe_slot_and_only_its_success_counts() {
    let policy = policy(1).build().unwrap();
    let suspect = async |verdict: Verdict| {
        policy.attempts().suspect().admit().await.map(|it| it.settle(&verdict.into()))
    };
    suspect(Verdict::Failed).await.unwrap();
    assert_eq!(policy.breaker().state(), State::Closed);
    policy.breaker().trip();
    suspect(Verdict::Success).await.unwrap_err();
    sleep(SECOND * 30).await;
    let _probe = policy.breaker().acquire().unwrap();
    for (verdict, state) in [(Verdict::Timeout, State::HalfOpen), (Verdict::Success, State::Closed)]
    {
        assert_eq!((suspect(verdict).await, policy.breaker().state()), (Ok(()), state));
    }
    let waits: Vec<_> = (0..101).map(|_| policy.attempts().defer(9, None).as_secs()).collect();
    assert_eq!((waits[99], waits[100]), (30, 40));
}

#[test]
fn a_listener_may_use_the_breaker_or_panic_and_still_hears_every_change_in_order() {
    let (heard, cell) = (Arc::new(Mutex::new(vec![])), Arc::new(OnceLock::<Breaker>::new()));
    let (log, itself) = (heard.clone(), cell.clone());
    let breaker =
        Breaker::with_listener(breaker::Config::new().consecutive_failures(1), move |change| {
            log.lock().unwrap().push(change.to);
            if change.to == State::Open {
                itself.get().unwrap().force_open();
                panic!("a faulty listener");
            }
        });
    let breaker = cell.get_or_init(|| breaker.unwrap());
    breaker.acquire().unwrap().finish(Outcome::Failure);
    breaker.reset();
    assert_eq!(*heard.lock().unwrap(), [State::Open, State::ForcedOpen, State::Closed]);
}

#[tokio::test(start_paused = true)]
async fn the_layer_judges_responses_and_retries_only_what_it_can_copy() {
    #[derive(Clone)]
    struct Http;
    impl Rules<&'static str, u16, ()> for Http {
        fn judge(&self, result: &Result<u16, ()>) -> Judgement {
            if *result == Ok(200) { Verdict::Success } else { Verdict::Failed }.into()
        }
        fn copy(&self, method: &&'static str) -> Option<&'static str> {
            (*method == "GET").then_some(method)
        }
    }
    let seen = Arc::new(Mutex::new(vec![]));
    let log = seen.clone();
    let service = PolicyLayer::with_rules(policy(2).build().unwrap(), Http).layer(service_fn(
        move |method| {
            log.lock().unwrap().push(method);
            ready(Ok(503))
        },
    ));
    assert_eq!(service.clone().oneshot("GET").await, Ok(503));
    assert_eq!(service.clone().oneshot("POST").await, Ok(503));
    assert!(matches!(service.oneshot("GET").await, Err(Error::Refused(Refusal::CircuitOpen(_)))));
    assert_eq!(*seen.lock().unwrap(), ["GET", "GET", "GET", "GET", "POST"]);
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_policy_keeps_the_streak_and_the_slots_and_takes_the_new_rule() {
    let opens_at =
        |failures| Policy::builder().breaker(breaker::Config::new().consecutive_failures(failures));
    let old = opens_at(9).build().unwrap();
    old.attempts().admit().await.unwrap().settle(&Verdict::Failed.into());
    let in_flight = old.attempts().admit().await.unwrap();
    assert!(opens_at(0).rebuild(&old).is_err());
    let new = opens_at(2).rebuild(&old).unwrap();
    assert_eq!(new.in_flight(), 1);
    in_flight.settle(&Verdict::Failed.into());
    assert_eq!(new.breaker().state(), breaker::State::Open);
    let off = Policy::builder().breaker(breaker::Config::off()).rebuild(&new).unwrap();
    assert_eq!(off.breaker().state(), breaker::State::Closed);
}
