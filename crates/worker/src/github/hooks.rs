//! Which of GitHub's hooks are ours.

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use super::api::{Api, CallError};
use super::credentials::Credentials;
use crate::config::{AppConfig, GitHubConfig, HooksConfig};

/// A hook, and who may see its deliveries.
pub(super) struct Hook<'a> {
    /// In the API; its deliveries are below it.
    pub(super) path: String,
    pub(super) credentials: Credentials<'a>,
}

/// Something that may have hooks of ours.
pub(super) enum Owner<'a> {
    /// With the receiver's URL if there are other hooks, since the App may then be only for tokens.
    App(&'a AppConfig, Option<&'a Url>),
    /// A repository or an organisation.
    Named(&'a str, &'a HooksConfig),
}

#[derive(Deserialize)]
struct Listed {
    id: u64,
    config: Settings,
}

#[derive(Deserialize)]
struct Settings {
    url: Option<String>,
}

impl<'a> Owner<'a> {
    pub(super) fn all(config: &'a GitHubConfig) -> Vec<Self> {
        let receiver = config.hooks.as_ref().map(|hooks| &hooks.receiver_url);
        let app = config.app.iter().map(|app| Self::App(app, receiver));
        let named = (config.hooks.iter())
            .flat_map(|hooks| hooks.owners.iter().map(move |name| Self::Named(name, hooks)));
        app.chain(named).collect()
    }

    pub(super) async fn hooks(&self, api: &Api) -> Result<Vec<Hook<'a>>, CallError> {
        match *self {
            Self::App(app, receiver) => of_app(api, app, receiver).await.map(Vec::from_iter),
            Self::Named(name, config) => of_name(api, name, config).await,
        }
    }
}

async fn of_app<'a>(
    api: &Api,
    app: &'a AppConfig,
    receiver: Option<&Url>,
) -> Result<Option<Hook<'a>>, CallError> {
    let hook = Hook { path: "app/hook".into(), credentials: Credentials::App(app) };
    let Some(receiver) = receiver else { return Ok(Some(hook)) };
    match api.get(hook.credentials, "app/hook/config").await {
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
        answer => Ok(answer?.json::<Settings>()?.sends_under(receiver).then_some(hook)),
    }
}

async fn of_name<'a>(
    api: &Api,
    name: &str,
    config: &'a HooksConfig,
) -> Result<Vec<Hook<'a>>, CallError> {
    let path = format!("{}/{name}/hooks", if name.contains('/') { "repos" } else { "orgs" });
    let credentials = Credentials::TokenFile(&config.token_file);
    let mut hooks = Vec::new();
    let mut next = Some(api.first_page(&path));
    while let Some(url) = next {
        let page = api.page::<Listed>(credentials, &url).await?;
        let ours = page.items.iter().filter(|hook| hook.config.sends_under(&config.receiver_url));
        hooks.extend(ours.map(|hook| Hook { path: format!("{path}/{}", hook.id), credentials }));
        next = page.next;
    }
    if hooks.is_empty() {
        tracing::warn!(owner = name, "none of its hooks on GitHub has a URL under receiver_url");
    }
    Ok(hooks)
}

impl Settings {
    fn sends_under(&self, receiver: &Url) -> bool {
        let Some(url) = self.url.as_deref().and_then(|url| Url::parse(url).ok()) else {
            return false;
        };
        let below = url.path().strip_prefix(receiver.path().trim_end_matches('/'));
        url.origin() == receiver.origin()
            && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
