//! An upstream that writes raw bytes, so that it can misbehave as real ones do.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

pub trait Wire: Read + Write {}
impl<T: Read + Write> Wire for T {}

#[derive(Clone, Debug)]
pub struct Request {
    /// Method and target.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Which connection brought it, counting from zero.
    pub connection: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }
}

pub struct Service {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Service {
    /// `handle` says whether to keep the connection.
    pub fn start(handle: impl Fn(&Request, &mut dyn Wire) -> bool + Send + Sync + 'static) -> Self {
        Self::start_with(None, handle)
    }

    pub fn answering(status: u16, body: &'static str) -> Self {
        Self::start(move |_, wire| reply(wire, status, "", body.as_bytes()))
    }

    /// Answers with what it was sent, but refuses anything that holds `bad`.
    pub fn echoing() -> Self {
        Self::start(|request, wire| {
            if String::from_utf8_lossy(&request.body).contains("bad") {
                return reply(wire, 422, "", b"\x1b[2Jcannot read it");
            }
            let content_type =
                request.header("content-type").map(|it| format!("content-type: {it}\r\n"));
            reply(wire, 200, &content_type.unwrap_or_default(), &request.body)
        })
    }

    pub fn start_with(
        tls: Option<Arc<rustls::ServerConfig>>,
        handle: impl Fn(&Request, &mut dyn Wire) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let (requests, handle) = (Arc::<Mutex<Vec<Request>>>::default(), Arc::new(handle));
        let seen = requests.clone();
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                let (seen, handle) = (seen.clone(), handle.clone());
                socket.set_nodelay(true).unwrap();
                let mut wire: BufReader<Box<dyn Wire + Send>> = BufReader::new(match tls.clone() {
                    Some(tls) => Box::new(rustls::StreamOwned::new(
                        rustls::ServerConnection::new(tls).unwrap(),
                        socket,
                    )),
                    None => Box::new(socket),
                });
                thread::spawn(move || {
                    while let Some(request) = read_request(&mut wire, connection) {
                        seen.lock().unwrap().push(request.clone());
                        if !handle(&request, wire.get_mut()) {
                            break;
                        }
                    }
                });
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last(&self) -> Request {
        self.requests().pop().unwrap()
    }
}

fn read_request(wire: &mut impl BufRead, connection: usize) -> Option<Request> {
    let mut lines = wire.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?.strip_suffix(" HTTP/1.1")?.to_owned();
    let headers = lines
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into())));
    let mut request = Request { line, headers: headers.collect(), body: vec![], connection };
    request.body =
        vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
    wire.read_exact(&mut request.body).ok().map(|()| request)
}

/// `headers` are whole lines.
pub fn reply(wire: &mut dyn Wire, status: u16, headers: &str, body: &[u8]) -> bool {
    let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len());
    wire.write_all(&[head.as_bytes(), body].concat()).is_ok()
}
