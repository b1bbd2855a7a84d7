//! The reference server. It is OpenAI-compatible and sends tokens on an exact schedule. `GET
//! /truth` returns the true TTFTs of the requests since the previous `GET /truth`.
//!
//! A true TTFT starts when the kernel received the request. The time that this server takes to read
//! it is then not counted as a client's error.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    io::{ErrorKind, Write as _},
    os::fd::AsFd as _,
    time::{Duration, Instant},
};

use mio::{
    Events, Interest, Poll, Token,
    net::{TcpListener, TcpStream},
};
use regatta_host::socket::{receive, stamp_arrivals};
use regatta_shared::base::stats::Distribution;
use serde_json::{Value, json};

const LISTENER: Token = Token(0);
const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n";

struct Client {
    socket: TcpStream,
    request: Vec<u8>,
    received_at: Instant,
    prompt_tokens: usize,
    sent_tokens: u64,
    max_tokens: u64,
}

struct Server {
    ttft: Duration,
    gap: Duration,
    early_role: bool,
    clients: HashMap<Token, Client>,
    schedule: BinaryHeap<Reverse<(Instant, Token)>>,
    true_ttfts_ms: Vec<f64>,
    token_chunk: String,
}

pub(crate) fn run(port: u16, ttft_ms: u64, gap_ms: u64, early_role: bool) -> anyhow::Result<()> {
    let mut listener = TcpListener::bind(([127, 0, 0, 1], port).into())?;
    nix::sys::socket::listen(&listener.as_fd(), nix::sys::socket::Backlog::MAXCONN)?;
    // Accepted sockets inherit this.
    stamp_arrivals(&listener);
    let mut poll = Poll::new()?;
    let mut events = Events::with_capacity(256);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut server = Server {
        ttft: Duration::from_millis(ttft_ms),
        gap: Duration::from_millis(gap_ms),
        early_role,
        clients: HashMap::new(),
        schedule: BinaryHeap::new(),
        true_ttfts_ms: Vec::new(),
        token_chunk: delta(json!({"content": " tick"}), None),
    };
    let mut accepted = 0;
    let mut buffer = vec![0; 64 << 10];
    loop {
        // The server spins while any reply is in progress, so that its wake-up time adds to no
        // measurement.
        poll.poll(&mut events, server.schedule.peek().map(|_| Duration::ZERO))?;
        for event in &events {
            if event.token() != LISTENER {
                server.with_client(event.token(), |server, client| {
                    server.read(client, event.token(), &mut buffer)
                });
                continue;
            }
            while let Ok((mut socket, _)) = listener.accept() {
                accepted += 1;
                socket.set_nodelay(true)?;
                poll.registry().register(&mut socket, Token(accepted), Interest::READABLE)?;
                let received_at = Instant::now();
                let client = Client {
                    socket,
                    request: Vec::new(),
                    received_at,
                    prompt_tokens: 0,
                    sent_tokens: 0,
                    max_tokens: 0,
                };
                server.clients.insert(Token(accepted), client);
            }
        }
        if let Some(&Reverse((due, id))) =
            server.schedule.peek().filter(|Reverse((due, _))| *due <= Instant::now())
        {
            server.schedule.pop();
            server.with_client(id, |server, client| server.send_token(client, id, due));
        }
    }
}

impl Server {
    /// Runs `act` on a client, and disconnects the client if `act` returns `None`.
    fn with_client(&mut self, id: Token, act: impl FnOnce(&mut Self, &mut Client) -> Option<()>) {
        let Some(mut client) = self.clients.remove(&id) else { return };
        if act(self, &mut client).is_some() {
            self.clients.insert(id, client);
        }
    }

    fn read(&mut self, client: &mut Client, id: Token, buffer: &mut [u8]) -> Option<()> {
        loop {
            let (count, stamp) = match receive(&client.socket, buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                received => received.ok().filter(|(count, _)| *count > 0)?,
            };
            // As for the client, a request's time starts with its first bytes.
            if client.request.is_empty() {
                let age = stamp.and_then(|stamp| stamp.elapsed().ok()).unwrap_or_default();
                client.received_at = Instant::now() - age;
            }
            client.request.extend_from_slice(&buffer[..count]);
            if count < buffer.len() {
                break;
            }
        }
        let Some((head, body)) = whole_request(&client.request) else { return Some(()) };
        let answer = match head.split(' ').nth(1)? {
            "/v1/chat/completions" => {
                // Parsing a long prompt would delay the other clients' tokens.
                client.max_tokens = number_after(body, "\"max_tokens\":")
                    .or_else(|| number_after(body, "\"max_completion_tokens\":"))?;
                client.sent_tokens = 0;
                client.prompt_tokens = 1 + body.bytes().filter(|byte| *byte == b' ').count();
                self.schedule.push(Reverse((client.received_at + self.ttft, id)));
                let role = self.early_role.then(|| delta(json!({"role": "assistant"}), None));
                STREAM_HEAD.to_owned() + &role.unwrap_or_default()
            }
            "/truth" => json_response(
                &json!({"ttft_ms": Distribution::of(std::mem::take(&mut self.true_ttfts_ms))}),
            ),
            "/v1/models" => json_response(&json!({"data": [{"id": "metronome"}]})),
            _ => NOT_FOUND.to_owned(),
        };
        client.request.clear();
        client.socket.write_all(answer.as_bytes()).ok()
    }

    fn send_token(&mut self, client: &mut Client, id: Token, due: Instant) -> Option<()> {
        client.sent_tokens += 1;
        let last = (client.sent_tokens == client.max_tokens).then(|| {
            let usage =
                json!({"prompt_tokens": client.prompt_tokens, "completion_tokens": client.sent_tokens});
            let usage = chunk(&json!({"choices": [], "usage": usage}).to_string());
            delta(json!({"content": " tick"}), Some("length"))
                + &usage
                + &chunk("[DONE]")
                + "0\r\n\r\n"
        });
        if client.sent_tokens == 1 {
            self.true_ttfts_ms.push(client.received_at.elapsed().as_secs_f64() * 1e3);
        }
        client.socket.write_all(last.as_ref().unwrap_or(&self.token_chunk).as_bytes()).ok()?;
        if last.is_none() {
            self.schedule.push(Reverse((due + self.gap, id)));
        }
        Some(())
    }
}

/// Returns the head and the body of a request, once all of it has arrived.
fn whole_request(bytes: &[u8]) -> Option<(&str, &str)> {
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n")?;
    let head = str::from_utf8(&bytes[..end]).ok()?;
    let length = number_after(&head.to_lowercase(), "content-length:").unwrap_or(0);
    let body = bytes[end + 4..].get(..length as usize)?;
    Some((head, str::from_utf8(body).ok()?))
}

fn number_after(text: &str, name: &str) -> Option<u64> {
    let rest = text.split_once(name)?.1.trim_start();
    rest.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
}

fn delta(delta: Value, finish_reason: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    let event = json!({"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "metronome", "choices": [choice]});
    chunk(&event.to_string())
}

fn chunk(data: &str) -> String {
    let event = format!("data: {data}\n\n");
    format!("{:x}\r\n{event}\r\n", event.len())
}

fn json_response(body: &Value) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.to_string().len())
}
