//! Nanoseconds for one successful call, on one thread and then on two that share the breaker. Prints a
//! line of JSON for each, with the figures of every round.

use failsafe::CircuitBreaker;
use fuseboard_core::breaker::{Breaker, Config, Outcome};
use std::{collections::BTreeMap, error::Error, hint::black_box, thread, time::Instant};

const ROUNDS: usize = 9;
const CALLS: u32 = 1_000_000;

fn work() -> Result<u32, ()> {
    black_box(Ok(1))
}

fn nanos_a_call(threads: usize, call: impl Fn() -> bool + Sync) -> f64 {
    let began = Instant::now();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| assert!((0..CALLS).all(|_| call()), "a call was refused"));
        }
    });
    began.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (ours, recloser) = (Breaker::new(Config::new())?, recloser::Recloser::default());
    let failsafe = failsafe::Config::new().build();
    let through_ours = || {
        let judged = || if work().is_ok() { Outcome::Success } else { Outcome::Failure };
        ours.acquire().map(|permit| permit.finish(judged())).is_ok()
    };
    for threads in [1, 2] {
        let mut rounds = BTreeMap::<_, Vec<_>>::new();
        for _ in 0..ROUNDS {
            for (name, nanos) in [
                ("Fuseboard", nanos_a_call(threads, through_ours)),
                ("recloser", nanos_a_call(threads, || recloser.call(work).is_ok())),
                ("failsafe", nanos_a_call(threads, || failsafe.call(work).is_ok())),
            ] {
                rounds.entry(name).or_default().push(nanos);
            }
        }
        println!("{}", serde_json::to_string(&rounds)?);
    }
    Ok(())
}
