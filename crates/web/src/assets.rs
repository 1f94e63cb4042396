//! The stylesheet, the script and the icon, which are part of the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
/// One of those files.

#[derive(Clone, Copy, Hash)]
pub struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

/// The styles of the console and the portal.
pub const STYLESHEET: Asset = Asset {
    name: "console.css",
    content_type: "text/css; charset=utf-8",
    text: include_str!("../assets/console.css"),
};
/// Their script.
pub const SCRIPT: Asset = Asset {
    name: "console.js",
    content_type: "text/javascript; charset=utf-8",
    text: include_str!("../assets/console.js"),
};
/// Switchboard's own icon.
pub const ICON: Asset = Asset {
    name: "icon.svg",
    content_type: "image/svg+xml",
    text: include_str!("../assets/icon.svg"),
};
const ALL: [Asset; 3] = [STYLESHEET, SCRIPT, ICON];

/// Changes whenever an asset does, so that browsers can keep them for long.
static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ALL.hash(&mut hasher);
    hasher.finish()
});

impl Asset {
    /// Its address, relative to the site's root.
    pub fn url(self) -> String {
        format!("assets/{}?v={:x}", self.name, *VERSION)
    }
}

/// Serves them all.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ALL.into_iter().fold(Router::new(), |router, asset| {
        let headers = [(CONTENT_TYPE, asset.content_type), (CACHE_CONTROL, "max-age=604800")];
        let answer = (headers, asset.text);
        router.route(&format!("/assets/{}", asset.name), get(async move || answer))
    })
}
