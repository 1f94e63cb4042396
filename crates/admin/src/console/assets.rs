//! The stylesheet, the script and the icon, which are part of the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::Admin;

#[derive(Clone, Copy, Hash)]
pub(super) struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

pub(super) const STYLESHEET: Asset = Asset {
    name: "console.css",
    content_type: "text/css; charset=utf-8",
    text: include_str!("../../assets/console.css"),
};
pub(super) const SCRIPT: Asset = Asset {
    name: "console.js",
    content_type: "text/javascript; charset=utf-8",
    text: include_str!("../../assets/console.js"),
};
pub(super) const ICON: Asset = Asset {
    name: "icon.svg",
    content_type: "image/svg+xml",
    text: include_str!("../../assets/icon.svg"),
};
const ALL: [Asset; 3] = [STYLESHEET, SCRIPT, ICON];

/// Changes whenever an asset does, so that browsers can keep them for long.
static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ALL.hash(&mut hasher);
    hasher.finish()
});

impl Asset {
    pub(super) fn url(self) -> String {
        format!("assets/{}?v={:x}", self.name, *VERSION)
    }
}

pub(super) fn router() -> Router<Admin> {
    ALL.into_iter().fold(Router::new(), |router, asset| {
        let headers = [(CONTENT_TYPE, asset.content_type), (CACHE_CONTROL, "max-age=604800")];
        let answer = (headers, asset.text);
        router.route(&format!("/assets/{}", asset.name), get(async move || answer))
    })
}
