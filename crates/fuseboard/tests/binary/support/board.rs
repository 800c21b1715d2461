use super::{PATIENCE, Service, eventually};
use serde_json::Value;
use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command},
    sync::Arc,
};
use tempfile::TempDir;

pub fn fuseboard(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fuseboard"));
    command.current_dir(folder).env_clear();
    command
}

/// The exit status, and everything printed.
pub fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

pub struct Board {
    pub calls: String,
    pub admin: String,
    pub folder: Arc<TempDir>,
    pub process: Child,
    client: ureq::Agent,
}

#[derive(Debug)]
pub struct Answer(pub http::Response<Vec<u8>>);

impl Board {
    pub fn start(yaml: &str) -> Self {
        Self::start_with(yaml, &[])
    }

    /// One agent `a` over one upstream `u`, which has these further keys.
    pub fn before(service: &Service, keys: &str) -> Self {
        Self::start(&format!(
            "upstreams: {{u: {{url: '{}', {keys}}}}}\nagents: {{a: {{upstreams: [u]}}}}",
            service.url
        ))
    }

    pub fn start_with(yaml: &str, env: &[(&str, &str)]) -> Self {
        Self::start_in(Arc::new(tempfile::tempdir().unwrap()), yaml, env)
    }

    /// A pipeline `p` with these further keys, whose stages `a`, `b` and so on each call one service.
    pub fn config(services: &[&Service], upstream_keys: &str, pipeline_keys: &str) -> String {
        let each = |entry: &dyn Fn(char, &str) -> String| {
            ('a'..)
                .zip(services)
                .map(|(name, service)| entry(name, &service.url))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let upstreams = each(&|name, url| format!("{name}: {{url: '{url}', {upstream_keys}}}"));
        let (agents, stages) = (
            each(&|name, _| format!("{name}: {{upstreams: [{name}]}}")),
            each(&|name, _| name.into()),
        );
        format!(
            "upstreams: {{{upstreams}}}\nagents: {{{agents}}}\npipelines: {{p: {{stages: [{stages}], {pipeline_keys}}}}}\n"
        )
    }

    /// After `kill -9`, if it is still running.
    pub fn restart(self, yaml: &str) -> Self {
        let folder = self.folder.clone();
        drop(self);
        Self::start_in(folder, yaml, &[])
    }

    pub fn start_in(folder: Arc<TempDir>, yaml: &str, env: &[(&str, &str)]) -> Self {
        let (config, log) = (folder.path().join("fuseboard.yaml"), folder.path().join("log"));
        fs::write(&config, format!("listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\n{yaml}")).unwrap();
        let mut serve = fuseboard(folder.path());
        let process = serve
            .arg("serve")
            .envs(env.iter().copied())
            .stderr(fs::File::create(log).unwrap())
            .spawn()
            .unwrap();
        let client =
            ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let client =
            client.allow_non_standard_methods(true).timeout_global(Some(PATIENCE)).build().into();
        let mut board =
            Self { calls: String::new(), admin: String::new(), folder, process, client };
        eventually(|| {
            assert!(board.process.try_wait().unwrap().is_none(), "{}", board.log());
            board.log().contains("listening") && board.log().ends_with('\n')
        });
        let log = board.log();
        let mut addresses = log
            .split("http://")
            .skip(1)
            .map(|rest| rest.split([',', '\n']).next().unwrap().to_owned());
        (board.calls, board.admin) = (addresses.next().unwrap(), addresses.next().unwrap());
        board.write_config(yaml);
        board
    }

    /// With its ports, so that commands find the board as they would a user's.
    pub fn write_config(&self, yaml: &str) {
        let text = format!("listen: {}\nadmin: {}\n{yaml}", self.calls, self.admin);
        fs::write(self.folder.path().join("fuseboard.yaml"), text).unwrap();
    }

    pub fn reload(&self, yaml: &str) -> Answer {
        self.write_config(yaml);
        self.ask_admin("POST /api/reload", &[])
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// `line` is a method and a path.
    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        self.send_to(&self.calls, line, headers, body)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), &[], b"")
    }

    pub fn chat(&self, model: &str, headers: &[(&str, &str)]) -> Answer {
        self.send(
            "POST /v1/chat/completions",
            headers,
            format!(r#"{{"model":"{model}","messages":[]}}"#).as_bytes(),
        )
    }

    pub fn ask_admin(&self, line: &str, headers: &[(&str, &str)]) -> Answer {
        self.send_to(&self.admin, line, headers, b"")
    }

    /// Returns the id of a new event in the pipeline `p`.
    pub fn event(&self, headers: &[(&str, &str)], body: &[u8]) -> String {
        let answer = self.send("POST /pipelines/p/events", headers, body);
        assert_eq!(answer.status(), 202, "{}", answer.text());
        answer.json()["id"].as_str().unwrap().into()
    }

    pub fn ended(&self, id: &str) -> Value {
        self.get(&format!("/events/{id}?wait=25s")).json()
    }

    /// Of the first pipeline.
    pub fn count(&self, state: &str) -> u64 {
        self.ask_admin("GET /api/pipelines", &[]).json()[0][state].as_u64().unwrap()
    }

    /// The words of `line` are the arguments.
    pub fn command(&self, line: &str) -> (i32, String) {
        run(fuseboard(self.folder.path()).args(line.split(' ')))
    }

    pub fn send_to(
        &self,
        address: &str,
        line: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Answer {
        self.try_send(address, line, headers, body).unwrap()
    }

    pub fn try_send(
        &self,
        address: &str,
        line: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Answer, ureq::Error> {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            http::Request::builder().method(method).uri(format!("http://{address}{path}"));
        let request = headers
            .iter()
            .fold(request, |request, &(name, value)| request.header(name, value.as_bytes()));
        let (head, mut body) = self.client.run(request.body(body).unwrap())?.into_parts();
        Ok(Answer(http::Response::from_parts(head, body.with_config().read_to_vec()?)))
    }

    /// Sends bytes as they are, and leaves the connection open.
    pub fn open(&self, request: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.calls).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        socket
    }

    /// Everything that comes back until the board closes the connection.
    pub fn raw(&self, request: &str) -> String {
        let mut answer = String::new();
        self.open(request).read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = self.ask_admin("GET /metrics", &[]).text();
        let value = text.lines().find_map(|line| line.strip_prefix(series));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).trim().parse().unwrap()
    }

    pub fn breaker(&self, index: usize) -> Value {
        self.ask_admin("GET /api/breakers", &[]).json()[index].take()
    }

    pub fn signal(&self, name: &str) {
        let signal = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Answer {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.body()).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.0.body()).unwrap()
    }

    /// Checks the form of an error of the board's own, and returns its message.
    #[track_caller]
    pub fn error(&self, status: u16, code: &str) -> String {
        assert_eq!(
            (self.status(), self.header("fuseboard-error")),
            (status, Some(code)),
            "{}",
            self.text()
        );
        assert_eq!(
            (self.json()["error"]["code"].as_str(), self.header("x-should-retry")),
            (Some(code), Some("false"))
        );
        self.json()["error"]["message"].as_str().unwrap().into()
    }
}
