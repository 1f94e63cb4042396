//! `portal`. It reads no configuration file, so its machine needs nothing of the installation.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use switchboard_portal::{Brand, Colour, FrameOrigin, Logo, Options};
use switchboard_worker::config::PortalConfig;
use switchboard_worker::send::{Client, parse_url};
use url::Url;

use crate::daemon::{self, Signals, listen};

#[derive(clap::Args)]
pub struct Args {
    /// The URL of `switchboard admin`
    #[arg(long, value_name = "URL", env = "SWITCHBOARD_PORTAL_API", value_parser = api_url)]
    #[arg(default_value = "http://127.0.0.1:8081")]
    api: Url,
    /// Where to listen, unless systemd passes a socket
    #[arg(long, value_name = "HOST:PORT", default_value = PortalConfig::DEFAULT_ADDR)]
    addr: String,
    /// Your product's name
    #[arg(long, env = "SWITCHBOARD_PORTAL_NAME")]
    name: Option<String>,
    /// Your logo: an SVG, PNG, JPEG or WebP file
    #[arg(long, value_name = "FILE", env = "SWITCHBOARD_PORTAL_LOGO")]
    logo: Option<PathBuf>,
    /// Your colour, such as '#0f766e'
    #[arg(long, visible_alias = "color", value_name = "HEX", env = "SWITCHBOARD_PORTAL_COLOUR")]
    colour: Option<Colour>,
    /// An origin that may show the portal in a frame, such as https://app.example.com; may be repeated
    #[arg(
        long,
        value_name = "ORIGIN",
        env = "SWITCHBOARD_PORTAL_FRAME_ORIGINS",
        value_delimiter = ','
    )]
    frame_origin: Vec<FrameOrigin>,
    /// More CA certificates to trust for an https:// API
    #[arg(long, value_name = "FILE", env = "SWITCHBOARD_PORTAL_CA_FILE")]
    ca_file: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        daemon::run(async |signals| self.serve(signals).await).await
    }

    async fn serve(self, signals: Signals) -> Result<()> {
        let read_logo = |path: PathBuf| {
            Logo::read(&path).map_err(|why| anyhow!("--logo {}: {why}", path.display()))
        };
        let brand = Brand {
            name: self.name.filter(|name| !name.trim().is_empty()),
            logo: self.logo.map(read_logo).transpose()?,
            colour: self.colour,
        };
        let client = Client::trusting(self.ca_file.as_deref())?.http().clone();
        let listener = match listen::inherited()? {
            Some(listener) => listener,
            None => listen::bind(&self.addr, "--addr").await?,
        };
        tracing::info!(url = format!("http://{}", listener.local_addr()?), "listening");
        let options = Options { api: self.api, client, brand, frame_origins: self.frame_origin };
        switchboard_portal::serve(listener, options, signals.shutdown).await;
        Ok(())
    }
}

/// People also give the address of the API's routes, which ends in `/v1`.
fn api_url(text: &str) -> Result<Url, String> {
    let text = text.trim().trim_end_matches('/');
    let url = parse_url(text.strip_suffix("/v1").unwrap_or(text))
        .map_err(|why| format!("the URL {why}"))?;
    match url.query().or(url.fragment()).is_none() && !url.authority().contains('@') {
        true => Ok(url),
        false => Err("the URL must have no user, query or fragment".into()),
    }
}
