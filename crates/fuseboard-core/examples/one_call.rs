//! A function that lives for one call, and still knows that its service is down.
//!
//! ```sh
//! cargo run -p fuseboard-core --features redis --example one_call -- redis://127.0.0.1:6379 127.0.0.1:5432
//! ```
//!
//! With nothing at that address, the first three runs fail to connect. Later ones do not try, until
//! 30 s have passed and one goes as a probe.

use fuseboard_core::{Policy, breaker, fleet::Fleet, policy::Error, retry};
use std::time::Duration;
use tokio::net::TcpStream;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (redis, service) =
        arguments.next().zip(arguments.next()).ok_or("usage: one_call REDIS_URL HOST:PORT")?;

    let policy = Policy::builder()
        .breaker(breaker::Config::new().consecutive_failures(3).probes(1))
        .retry(retry::Config::off())
        .timeout(Duration::from_secs(2))
        .build()?;
    let fleet = Fleet::new(&redis, [("orders-db", &policy)])?;

    match fleet.during(policy.call(|| TcpStream::connect(&service)).run()).await {
        Ok(_) => println!("connected"),
        Err(Error::Refused(why)) => println!("not tried: {why}"),
        Err(error) => println!("failed: {error}"),
    }
    if let Some(error) = fleet.error() {
        eprintln!("the breaker ran by itself: {error}");
    }
    Ok(())
}
