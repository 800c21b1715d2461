use super::{Exit, Remote, printable};
use clap::{Args, ValueEnum};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

#[derive(Args)]
pub struct Arguments {
    action: Action,
    /// The upstream's name
    upstream: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Refuse every call, until it is closed or the board restarts
    Open,
    /// Let calls through again, with no probes first
    Close,
}

pub async fn run(Arguments { action, upstream, remote }: &Arguments) -> Result<(), Exit> {
    let (verb, effect) = match action {
        Action::Open => {
            ("open", "is forced open: it gets no calls until you close it or the board restarts")
        }
        Action::Close => ("close", "is closed: calls go through"),
    };
    let path = format!("/api/breakers/{}/{verb}", utf8_percent_encode(upstream, NON_ALPHANUMERIC));
    let breaker = remote.ask(Method::POST, &path).await?;
    if remote.json {
        say!("{breaker:#}");
    } else {
        say!("{} {effect}", printable(upstream));
    }
    Ok(())
}
