//! A server that answers Schema Registry's calls for schemas.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use openssl::ssl::SslAcceptor;
use serde_json::{Value, json};

#[derive(Default)]
pub struct State {
    /// By path.
    answers: serde_json::Map<String, Value>,
    /// The statuses to answer with first.
    pub failures: VecDeque<u16>,
    pub authorization: Option<String>,
    pub requests: usize,
}

pub struct Registry {
    pub port: u16,
    pub state: Arc<Mutex<State>>,
}

impl Registry {
    pub fn start(tls: Option<SslAcceptor>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (port, shared) = (listener.local_addr().unwrap().port(), state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => tls.accept(stream).into_iter().for_each(|stream| answer(stream, &shared)),
                    None => answer(stream, &shared),
                }
            }
        });
        Self { port, state }
    }

    /// `references` are subjects, each in its first version.
    pub fn register(&self, id: u32, subject: &str, schema: &Value, references: &[&str]) {
        let references: Vec<_> =
            references.iter().map(|name| json!({"name": name, "subject": name, "version": 1})).collect();
        let answer = json!({"id": id, "version": 1, "schema": schema.to_string(), "references": references});
        let paths = [
            format!("/schemas/ids/{id}"),
            format!("/subjects/{subject}/versions/1"),
            format!("/subjects/{subject}"),
        ];
        self.state.lock().unwrap().answers.extend(paths.map(|path| (path, answer.clone())));
    }

    /// The line under `source` that leads here.
    pub fn setting(&self) -> String {
        format!("schema_registry: {{ url: 'http://127.0.0.1:{}' }}", self.port)
    }
}

fn answer(mut stream: impl Read + Write, state: &Mutex<State>) {
    let mut reader = BufReader::new(&mut stream);
    let request: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        request.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    _ = reader.read_exact(&mut vec![0; length.unwrap_or(0)]);
    let Some(path) = request.first().and_then(|line| line.split([' ', '?']).nth(1)) else { return };
    let mut state = state.lock().unwrap();
    state.requests += 1;
    let is_let_in = state
        .authorization
        .as_ref()
        .is_none_or(|wanted| request.contains(&format!("authorization: {wanted}")));
    let error = |status: u16| {
        (status, json!({"error_code": if status == 404 { 40403 } else { status }, "message": "no"}))
    };
    let (status, body) = match state.failures.pop_front() {
        _ if !is_let_in => error(401),
        Some(status) => error(status),
        None => state.answers.get(path).map_or(error(404), |answer| (200, answer.clone())),
    };
    let body = body.to_string();
    _ = write!(
        stream,
        "HTTP/1.1 {status} -\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    );
}
