//! Accepts connections and speaks HTTP/1.1 on them, for both ports.

mod joined;

use fuseboard_engine::BoxError;
use http::{Request, Response};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use joined::Joined;
use std::{
    io,
    net::SocketAddr,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;

/// Also ends idle connections, so it is above the 60 s for which load balancers keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD: usize = 64 * 1024;
/// A caller that stops reading a stream would otherwise hold its slot in a bulkhead for good.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER: Duration = Duration::from_secs(5);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let two boards share a port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Serves until `stop`, then closes the port and finishes the requests in flight.
pub async fn serve<S, B>(listener: TcpListener, service: S, stop: impl Future<Output = ()>)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(MAX_HEAD);
    // Each connection holds a receiver for as long as it serves.
    let (closing, mut stop) = (watch::Sender::new(()), pin!(stop));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let mut stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(500)).await;
                continue;
            }
        };
        let (http, service, mut closing) = (http.clone(), service.clone(), closing.subscribe());
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let served = {
                let mut guarded = pin!(TimeoutWriter::new(Joined(&mut stream)));
                guarded.as_mut().set_timeout_pinned(Some(WRITE_TIMEOUT));
                let asked = AtomicBool::new(false);
                let service = service_fn({
                    let asked = &asked;
                    move |request| {
                        asked.store(true, Relaxed);
                        service.call(request)
                    }
                });
                let mut connection = pin!(http.serve_connection(TokioIo::new(guarded), service));
                tokio::select! {
                    biased;
                    served = &mut connection => served,
                    _ = closing.changed() => {
                        connection.as_mut().graceful_shutdown();
                        // hyper would wait for the rest of a first request's head.
                        if asked.load(Relaxed) { connection.await } else { Ok(()) }
                    }
                }
            };
            drop(closing);
            if served.err().is_none_or(|error| error.is_parse()) {
                // Closing on unread bytes resets the connection, and the caller would lose our error.
                let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            }
        });
    }
    drop(listener);
    closing.send_replace(());
    closing.closed().await;
}
