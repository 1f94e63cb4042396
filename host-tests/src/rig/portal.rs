//! A customer in the portal, without a browser.

use crate::wire::{Peer, Reply, Request};

/// One signed-in tab.
#[derive(Clone)]
pub struct PortalTab {
    peer: Peer,
    /// The path of the session's first page.
    pub directory: String,
    /// The session's cookie, as `NAME=VALUE`.
    pub cookie: String,
}

impl PortalTab {
    /// Follows a link, on the portal at `peer` wherever the link points.
    #[track_caller]
    pub fn open(peer: &Peer, link: &str) -> Self {
        let (_, query) = link.trim().split_once('?').expect("a link");
        let directory = format!("/s/{}/", fastrand::u32(..));
        let mut tab = Self { peer: peer.clone(), directory, cookie: String::new() };
        let started = tab.send(Self::form(&format!("{}start", tab.directory), query.into()));
        assert_eq!(started.status, 303, "{}", started.body);
        tab.cookie = started.header("set-cookie").split(';').next().unwrap_or_default().into();
        tab
    }

    /// Asks for a page, such as `endpoint?id=…`.
    #[track_caller]
    pub fn get(&self, page: &str) -> Reply {
        self.send(Request::get(&format!("{}{page}", self.directory)))
    }

    /// Sends a form.
    #[track_caller]
    pub fn post(&self, page: &str, fields: &[(&str, &str)]) -> Reply {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send(Self::form(&format!("{}{page}", self.directory), body))
    }

    fn form(path: &str, body: String) -> Request {
        Request::post(path, body).with("Sec-Fetch-Site", "same-origin")
    }

    #[track_caller]
    fn send(&self, request: Request) -> Reply {
        self.peer.send(&request.with("Cookie", &self.cookie)).expect("an answer")
    }
}
