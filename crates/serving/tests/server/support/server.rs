//! The program, and a plain HTTP client.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use serde_json::Value;
use tempfile::TempDir;

use super::{PATIENCE, eventually};

/// A folder for models and config files, with the versions of the model `m` in `m/`.
pub(crate) struct Site(TempDir);

pub(crate) struct Server {
    process: Child,
    log: tempfile::NamedTempFile,
    pub(crate) grpc_port: u16,
    pub(crate) rest_port: u16,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Site {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// Serves `m`, unless the flags name a config file.
    pub(crate) fn serve(&self, flags: &[&str]) -> Server {
        self.try_serve(flags).unwrap_or_else(|log| panic!("the server ended: {log}"))
    }

    /// The log of a server that must not start.
    pub(crate) fn refusal(&self, flags: &[&str]) -> String {
        self.try_serve(flags).err().expect("the server started")
    }

    fn try_serve(&self, flags: &[&str]) -> Result<Server, String> {
        loop {
            let mut server = Server::spawn(self.0.path(), flags);
            let mut status = None;
            eventually("the server listens or ends", || {
                status = server.process.try_wait().unwrap();
                status.is_some() || server.log().contains("Exporting HTTP/REST API at:127.0.0.1")
            });
            match status {
                None => return Ok(server),
                // Another test took a port first.
                Some(_) if server.log().contains("cannot listen on 127.0.0.1") => {}
                Some(status) => return if status.success() { panic!("{}", server.log()) } else { Err(server.log()) },
            }
        }
    }
}

impl Server {
    fn spawn(folder: &Path, flags: &[&str]) -> Self {
        let (grpc_port, rest_port) =
            std::iter::repeat_with(|| (free_port(), free_port())).find(|(a, b)| a != b).unwrap();
        let log = tempfile::NamedTempFile::new().unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_tfgraph-serve"))
            .current_dir(folder)
            .args([format!("--port={grpc_port}"), format!("--rest_api_port={rest_port}")])
            .args(["--model_name=m", "--model_base_path=m"])
            .args(flags)
            .stderr(File::create(log.path()).unwrap())
            .spawn()
            .unwrap();
        Self { process, log, grpc_port, rest_port }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub(crate) fn terminate(&self) {
        assert!(Command::new("sh").args(["-c", &format!("kill {}", self.process.id())]).status().unwrap().success());
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually("the server ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.rest_port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Sends a request, and leaves its answer to [`receive`].
    pub(crate) fn send(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut stream = self.connect();
        let length = body.len();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        receive(self.send("GET", path, "", b""))
    }

    pub(crate) fn start_post(&self, target: &str, body: &str) -> TcpStream {
        self.send("POST", &format!("/v1/models/{target}"), "", body.as_bytes())
    }

    pub(crate) fn post(&self, target: &str, body: &str) -> Answer {
        receive(self.start_post(target, body))
    }

    /// What a model of [`export_times`](super::export_times) multiplies by, if it is served.
    pub(crate) fn factor(&self, model: &str) -> Option<u32> {
        let answer = self.post(&format!("{model}:predict"), r#"{"instances": [1]}"#);
        answer.json()["predictions"][0].as_f64().map(|factor| factor as u32)
    }

    /// The state and the error message of a version of `m`.
    pub(crate) fn state(&self, version: i64) -> (String, String) {
        let status = &self.get(&format!("/v1/models/m/versions/{version}")).json()["model_version_status"][0];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        (text(&status["state"]), text(&status["status"]["error_message"]))
    }

    /// The sum of the samples that start like this.
    pub(crate) fn metric(&self, start: &str) -> f64 {
        let page = self.get("/monitoring/prometheus/metrics").body;
        let samples = page.lines().filter(|line| line.starts_with(start));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

pub(crate) fn receive(mut stream: TcpStream) -> Answer {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.trim().into() }
}

impl Answer {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_error(&self, status: u16, cause: &str) {
        let has_cause = self.json()["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(self.status == status && has_cause, "want {status} with {cause:?}, but got {self:?}");
    }
}
