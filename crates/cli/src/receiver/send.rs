//! `send`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use switchboard_api::Timestamp;
use switchboard_api::config::Settings;
use switchboard_api::previews::{self, Policy};
use switchboard_worker::send::{Client, parse_url};

use super::Route;
use crate::input;
use crate::output::Output;
use crate::place::Place;

#[derive(clap::Args)]
pub struct Args {
    /// The body to send, or - for standard input [default: a sample]
    file: Option<PathBuf>,
    /// The source to send as; previews is /webhook
    #[arg(long, value_name = "NAME", default_value = previews::SOURCE)]
    source: String,
    /// The receiver; the source's path is added unless the URL has a path
    #[arg(long, default_value = "http://127.0.0.1:8080")]
    url: String,
    /// The event's type [default: pull_request for previews]
    #[arg(long, value_name = "TYPE")]
    event: Option<String>,
    /// The delivery's id; repeat one to see a duplicate [default: a new one]
    #[arg(long)]
    id: Option<String>,
}

impl Args {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let Route { path, scheme, mut secrets, .. } =
            Route::load(&place.state_dir()?, &self.source)?;
        let mut url = parse_url(&self.url).map_err(|why| anyhow!("--url {why}"))?;
        if url.path() == "/" {
            url.set_path(&path);
        }
        let (now, is_previews) = (Timestamp::now(), self.source == previews::SOURCE);
        let id = self.id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let event = self.event.as_deref().or(is_previews.then_some("pull_request"));
        let (mut headers, sample) = scheme.sample(&id, event, now);
        let body = match &self.file {
            // An editor's byte-order mark is not part of the JSON.
            Some(file) => input::bytes(Some(file), 256 << 20).map(|body| {
                body.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(body)
            })?,
            None if is_previews => {
                pull_request(Policy::from_settings(&Settings::from_env())?.host(), now)
            }
            None => sample,
        };
        // Newest first, for a header that has room for one.
        secrets.values.reverse();
        scheme.sign(&secrets.values, &mut headers, &body, now)?;

        let request = Client::trusting(None)?
            .http()
            .post(url.clone())
            .timeout(Duration::from_secs(60))
            .body(body);
        let response = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .send()
            .await;
        let response = response.map_err(|error| {
            anyhow!(
                "{url}: {}; start `switchboard serve`, or give its address with --url",
                Client::describe(&error)
            )
        })?;
        let (status, body) = (response.status(), response.text().await?);
        out.record(&json!({ "status": status.as_u16(), "body": body }), || {
            [status.to_string()].into_iter().chain(body.lines().map(String::from)).collect()
        })?;
        ensure!(status.is_success(), "the receiver did not accept it; its log says why");
        Ok(())
    }
}

fn pull_request(host: &str, now: Timestamp) -> Vec<u8> {
    let repository = json!({
        "full_name": "example/site", "name": "site", "owner": { "login": "example" },
        "clone_url": format!("https://{host}/example/site.git"), "default_branch": "main", "private": false,
    });
    let head = json!({ "ref": "sample", "sha": "0123456789abcdef0123456789abcdef01234567", "repo": repository });
    let pull_request = json!({
        "number": 1, "title": "A sample pull request", "updated_at": crate::output::time(now),
        "head": head, "base": { "ref": "main" },
    });
    let sender = json!({ "login": "example" });
    json!({ "action": "opened", "number": 1, "pull_request": pull_request, "repository": repository, "sender": sender }).to_string().into()
}
