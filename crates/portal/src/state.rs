//! What every request shares.

use switchboard_web::budget::Budget;
use tokio::sync::Semaphore;
use url::Url;

use crate::api::Api;
use crate::brand::{Brand, FrameOrigin};
use crate::lanes::Lanes;

/// How the portal is run.
pub struct Options {
    /// The admin server's URL.
    pub api: Url,
    /// Makes the requests to it.
    pub client: reqwest::Client,
    /// Whose product the portal looks like.
    pub brand: Brand,
    /// The origins that may show it in a frame.
    pub frame_origins: Vec<FrameOrigin>,
}

pub(crate) struct Portal {
    pub(crate) api: Api,
    pub(crate) brand: Brand,
    pub(crate) lanes: Lanes,
    /// For the forms that are still arriving, or are being acted on.
    pub(crate) forms: Budget,
    /// For the pages that have been made and not yet read.
    pub(crate) answers: Budget,
    /// A whole payload can be 10 MiB, so few are fetched at once.
    pub(crate) downloads: Semaphore,
}

impl Portal {
    pub(crate) fn new(Options { api, client, brand, .. }: Options) -> Self {
        Self {
            api: Api::new(api, client),
            brand,
            lanes: Lanes::default(),
            forms: Budget::new(16 << 20),
            answers: Budget::new(64 << 20),
            downloads: Semaphore::new(2),
        }
    }
}
