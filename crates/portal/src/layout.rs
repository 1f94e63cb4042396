//! What surrounds every page, and the page that says why there is none.

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use switchboard_portal_api::PortalSession;
use switchboard_web::assets::{SCRIPT, STYLESHEET};
use switchboard_web::escaping::with_controls_escaped;
use switchboard_web::parts::{Tone, badge, sentence, zone_note};

use crate::brand::Brand;
use crate::fields::Fields;
use crate::trouble::Trouble;

/// The parts of the portal: the first page of each, and its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Section(&'static str, &'static str);

impl Section {
    pub(crate) const ENDPOINTS: Self = Self("./", "Endpoints");
    pub(crate) const EVENTS: Self = Self("./events", "Event types");
    pub(crate) const VERIFYING: Self = Self("./verify", "Verifying");
}

/// What one page has of its own.
pub(crate) struct Content {
    pub(crate) title: String,
    pub(crate) section: Section,
    pub(crate) status: StatusCode,
    /// For a form or a question.
    pub(crate) is_narrow: bool,
    /// How many milliseconds the script waits before it fetches the page again, if it should.
    pub(crate) refresh_after: Option<u32>,
    pub(crate) markup: Markup,
}

impl Content {
    pub(crate) fn new(title: &str, markup: Markup) -> Self {
        let (section, status) = (Section::ENDPOINTS, StatusCode::OK);
        Self { title: title.into(), section, status, is_narrow: false, refresh_after: None, markup }
    }

    pub(crate) fn narrow(title: &str, markup: Markup) -> Self {
        Self { is_narrow: true, ..Self::new(title, markup) }
    }
}

/// Where a page is, and whose it is.
pub(crate) struct Frame<'a> {
    pub(crate) brand: &'a Brand,
    /// The way from the page up to the portal's root, such as `../../`.
    pub(crate) root: String,
    pub(crate) session: Option<&'a PortalSession>,
}

impl<'a> Frame<'a> {
    /// For the page at `path`.
    pub(crate) fn new(brand: &'a Brand, path: &str, session: Option<&'a PortalSession>) -> Self {
        // No page of ours is deeper, and a stranger must not be able to make a page large.
        let depth = path.matches('/').count().saturating_sub(1).min(8);
        Self { brand, root: "../".repeat(depth), session }
    }

    pub(crate) fn around(&self, content: Content) -> Response {
        let Self { brand, root, session } = self;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (content.title) " · " (brand.name.as_deref().unwrap_or("Webhooks")) }
                    link rel="icon" href=(if brand.logo.is_some() { format!("{root}logo") } else { "data:,".into() });
                    link rel="stylesheet" href={ (root) (STYLESHEET.url()) };
                    link rel="stylesheet" href={ (root) "theme.css" };
                    script type="module" src={ (root) (SCRIPT.url()) } {}
                }
                body.portal data-refresh=[content.refresh_after] {
                    @if let Some(session) = session {
                        (self.header(session, content.section))
                        main #main .narrow[content.is_narrow] tabindex="-1" {
                            p #trouble .notice.warn role="alert" hidden {}
                            #delay .stack data-live { @if session.sending_is_delayed {
                                p.notice.warn { "Sending is delayed on our side. New events are kept, and are listed and sent once that is over." }
                            } }
                            (content.markup)
                        }
                        footer { (zone_note()) }
                    } @else {
                        main.alone { .brand { (self.brand_mark()) } (content.markup) }
                    }
                }
            }
        };
        (content.status, with_controls_escaped(&page.0)).into_response()
    }

    fn brand_mark(&self) -> Markup {
        html! {
            @if self.brand.logo.is_some() { img src={ (self.root) "logo" } alt=""; }
            span.clip { (self.brand.name.as_deref().unwrap_or("Webhooks")) }
        }
    }

    fn header(&self, session: &PortalSession, current: Section) -> Markup {
        html! {
            header.top { div {
                a.skip.button href="#main" { "Skip to the content" }
                a.brand href="./" { (self.brand_mark()) }
                nav aria-label="Sections" {
                    @for section in [Section::ENDPOINTS, Section::EVENTS, Section::VERIFYING] {
                        a href=(section.0) aria-current=[(section == current).then_some("page")] { (section.1) }
                    }
                }
                form.account method="post" action="./sign-out" {
                    span.clip.muted title=(session.name) { (session.name) }
                    @if session.read_only { (badge(Tone::Plain, "Read-only")) }
                    button.button.small.quiet { "Sign out" }
                }
            } }
        }
    }

    /// Says what went wrong and what to do. `sent` is the form that was posted, if one was, so that nothing
    /// that was typed is lost in an outage. `back` leads to the page to go on from.
    pub(crate) fn trouble(&self, trouble: &Trouble, sent: Option<&Fields>, back: &str) -> Response {
        let title = match trouble.status {
            StatusCode::UNAUTHORIZED => "Your session has ended",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::TOO_MANY_REQUESTS => "Please slow down",
            status if status.is_server_error() => "Temporarily unavailable",
            _ if sent.is_some() => "That was not done",
            _ => "This page cannot be shown",
        };
        let next = html! {
            @match sent {
                _ if trouble.status == StatusCode::UNAUTHORIZED => (self.start_again()),
                Some(sent) if trouble.is_passing() => {
                    @if trouble.status.is_server_error() {
                        p.muted { "We cannot tell whether your request was carried out. It is safe to try again." }
                    }
                    form method="post" {
                        @for (name, value) in &sent.0 { input type="hidden" name=(name) value=(value); }
                        button.button.primary { "Try again" }
                    }
                }
                None if trouble.is_passing() => p.muted data-reload { "This page will try again by itself." },
                _ if self.session.is_some() => div { a.button href=(back) { "Go back" } },
                _ => (self.start_again()),
            }
        };
        let markup = html! { .card.form { .body.stack { h1 { (title) } p #problem { (sentence(&trouble.message)) } (next) } } };
        let page =
            self.around(Content { status: trouble.status, ..Content::narrow(title, markup) });
        match trouble.is_passing() {
            true => ([(RETRY_AFTER, "5")], page).into_response(),
            false => page,
        }
    }

    pub(crate) fn start_again(&self) -> Markup {
        html! { p.muted { "To go on, open your webhook settings again from " (self.brand.product()) "." } }
    }
}
