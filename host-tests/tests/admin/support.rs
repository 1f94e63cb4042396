//! What these tests share.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Server, Sink, Site, block_on, free_addr};
use switchboard_host_tests::wire::{Peer, Reply, Request, Stream};
use switchboard_worker::sqlx;

pub const CONFIG: &str = "[outbox]\nallowed_hosts = ['127.0.0.1']\n\
    [[handler]]\nname = 'books'\nsource = 'shop'\ncommand = ['true']\n";

/// A site, its admin server, and a receiver for its endpoints.
pub struct Running {
    pub server: Server,
    pub sink: Sink,
    pub site: Site,
}

impl Running {
    pub fn start(site: Site) -> Self {
        Self::with(site, &[])
    }

    pub fn with(site: Site, args: &[&str]) -> Self {
        Self::configured(site, CONFIG, args)
    }

    pub fn configured(site: Site, config: &str, args: &[&str]) -> Self {
        site.configure(config);
        let addr = free_addr();
        let server = Server::start(site.command(&["admin", "--addr", &addr], "").args(args), &addr);
        Self { server, sink: Sink::ok(), site }
    }

    /// Adds a token. `options` are the words after `--role`.
    pub fn token(&self, name: &str, options: &str) -> Client {
        let args = ["token", "add", name, "--role"].into_iter().chain(options.split(' '));
        self.holding(self.site.run(&args.collect::<Vec<_>>(), "").trim())
    }

    pub fn holding(&self, token: &str) -> Client {
        Client { peer: self.server.peer.clone(), token: token.into() }
    }

    /// Signs in to the console with the client's token, and returns the cookie.
    pub fn session(&self, client: &Client) -> String {
        let form = Request::post("/sign-in", format!("token={}", client.token))
            .with("Content-Type", "application/x-www-form-urlencoded")
            .with("Sec-Fetch-Site", "same-origin");
        let reply = self.server.send(&form);
        assert_eq!(reply.status, 303, "{}", reply.body);
        reply.header("set-cookie").split(';').next().unwrap().into()
    }

    pub fn work_once(&self) {
        self.site.run(&["work", "--once"], "");
    }

    /// The ids of the events that no worker has picked up, in order.
    pub fn staged(&self) -> Vec<String> {
        let ids = sqlx::query_scalar("SELECT event_id FROM switchboard_staged ORDER BY id");
        block_on(ids.fetch_all(&mut self.site.connect())).unwrap()
    }
}

/// The holder of a token; of none, if it is empty.
#[derive(Clone)]
pub struct Client {
    pub peer: Peer,
    pub token: String,
}

impl Client {
    pub fn request(&self, method: &'static str, path: &str, body: &str) -> Request {
        let request = Request { method, ..Request::post(path, body) };
        match self.token.as_str() {
            "" => request,
            token => request.with("Authorization", format!("Bearer {token}")),
        }
    }

    #[track_caller]
    pub fn send(&self, method: &'static str, path: &str, body: &str) -> Reply {
        self.peer.send(&self.request(method, path, body)).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        expect(200, &self.send("GET", path, ""))
    }

    #[track_caller]
    pub fn post(&self, status: u16, path: &str, body: Value) -> Value {
        expect(status, &self.send("POST", path, &body.to_string()))
    }

    /// Adds an endpoint for every type under `base`, and returns it.
    #[track_caller]
    pub fn endpoint(&self, base: &str, url: &str) -> Value {
        self.post(201, &format!("{base}/endpoints"), json!({ "url": url, "events": ["*"] }))
    }

    /// Opens a stream of server-sent events, which must be answered with 200.
    #[track_caller]
    pub fn follow(&self, request: &Request) -> Events {
        let mut lines = BufReader::new(self.peer.start(request).unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "HTTP/1.1 200 OK");
        Events(lines)
    }
}

/// Each event's id and data, until the server ends the stream.
pub struct Events(std::io::Lines<BufReader<Box<dyn Stream>>>);

impl Iterator for Events {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        // A chunk of no length is the last.
        let mut lines = self.0.by_ref().map(Result::unwrap).take_while(|line| line != "0");
        let id = lines.find_map(|line| line.strip_prefix("id: ").map(String::from))?;
        Some((id, serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap()))
    }
}

/// The body of an answer that must have this status, and be a problem if that is an error's.
#[track_caller]
pub fn expect(status: u16, reply: &Reply) -> Value {
    assert_eq!(reply.status, status, "{:.2000}", reply.body);
    if status >= 400 {
        assert_eq!(reply.header("content-type"), "application/problem+json");
        assert_eq!(reply.json()["status"], status);
    }
    reply.json()
}

/// One field of each item of a page.
pub fn column(page: &Value, field: &str) -> Vec<Value> {
    page["data"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

pub fn event(event_type: &str) -> Value {
    json!({ "type": event_type, "payload": { "of": event_type } })
}
