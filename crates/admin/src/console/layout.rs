//! What surrounds every page.

use std::time::Duration;

use maud::{DOCTYPE, Markup, html};
use switchboard_operations::{Caller, Permission};
use switchboard_web::assets::{ICON, SCRIPT, STYLESHEET};
use switchboard_web::escaping::with_controls_escaped;
use switchboard_web::parts::zone_note;

use super::link::{Address, Link};
use super::notice::Notice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    Full,
    /// For a form or a question.
    Narrow,
}

pub(super) struct Frame<'a> {
    pub(super) address: &'a Address,
    pub(super) caller: Option<&'a Caller>,
    pub(super) title: &'a str,
    pub(super) width: Width,
    pub(super) notice: Option<Notice>,
    /// When the script should fetch the page again, if it should.
    pub(super) refresh_after: Option<Duration>,
    /// More for the document's head.
    pub(super) head: Markup,
}

impl<'a> Frame<'a> {
    pub(super) fn new(
        address: &'a Address,
        caller: Option<&'a Caller>,
        title: &'a str,
        width: Width,
    ) -> Self {
        Self { address, caller, title, width, notice: None, refresh_after: None, head: html! {} }
    }

    pub(super) fn around(&self, content: Markup) -> Markup {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(self.address.root);
                    title { (self.title) " · Switchboard" }
                    link rel="icon" href=(ICON.url());
                    link rel="stylesheet" href=(STYLESHEET.url());
                    script type="module" src=(SCRIPT.url()) {}
                    (self.head)
                }
                body data-refresh=[self.refresh_after.map(|rest| rest.as_millis())] {
                    @if let Some(caller) = self.caller {
                        (self.header(caller))
                        main #main .narrow[self.width == Width::Narrow] tabindex="-1" {
                            p #trouble .notice.warn role="alert" hidden {}
                            @if let Some(notice) = self.notice { (notice) }
                            (content)
                        }
                        (footer())
                    } @else {
                        main.alone {
                            .brand { (brand()) }
                            (content)
                        }
                    }
                }
            }
        };
        with_controls_escaped(&page.0)
    }

    fn header(&self, caller: &Caller) -> Markup {
        let sections = [
            ("", "Overview", Permission::Oversee),
            ("messages", "Messages", Permission::Look),
            ("endpoints", "Endpoints", Permission::Look),
            ("sources", "Sources", Permission::Oversee),
            ("incidents", "Incidents", Permission::Oversee),
            ("nodes", "Nodes", Permission::Oversee),
            ("audit", "Audit", Permission::Oversee),
        ];
        let current = match self.address.link.section() {
            "actions" => "messages",
            "handlers" => "sources",
            "tenants" | "catalogue" => "endpoints",
            section => section,
        };
        html! {
            header.top { div {
                a.skip.button href={ (self.address.link) "#main" } { "Skip to the content" }
                a.brand href="./" { (brand()) }
                nav aria-label="Sections" {
                    @for (path, name, permission) in sections {
                        @if caller.may(permission) {
                            a href=(Link::to(path)) aria-current=[(path == current).then_some("page")] {
                                (name)
                                @if path == "sources" { span.wide-only { " and handlers" } }
                            }
                        }
                    }
                }
                @if self.address.link.keeping(|_, _| false) != Link::messages() {
                    form role="search" aria-label="Messages" action="messages" {
                        input type="search" name="q" aria-label="Find a message" aria-keyshortcuts="/"
                            placeholder="Find an event id, subject or text";
                    }
                }
                form.account method="post" action="sign-out" {
                    span.clip.muted title="The token that you signed in with" { (caller.name()) }
                    span.badge.plain { (caller.role().as_str()) }
                    button.button.small.quiet { "Sign out" }
                }
            } }
        }
    }
}

fn brand() -> Markup {
    html! { img src=(ICON.url()) alt="" width="24" height="24"; "Switchboard" }
}

fn footer() -> Markup {
    html! {
        footer {
            (zone_note())
            span { "Switchboard " (env!("CARGO_PKG_VERSION")) }
        }
    }
}
