//! What was just done, as the next page says it. It travels in the address, and so holds no free text.

use std::fmt;
use switchboard_web::words::counted;

use maud::{Markup, Render, html};
use strum::{Display, EnumString};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Done {
    Replayed,
    Retried,
    Backfilled,
    Cancelled,
    Erased,
    ErasedInPart,
    Locked,
    Recovered,
    Started,
    Added,
    Saved,
    Paused,
    Resumed,
    Enabled,
    Disabled,
    Removed,
    Rotated,
    RotatedWithoutHeaders,
    TestPassed,
    TestFailed,
    Muted,
    Unmuted,
    ForgotNode,
    ForgotRunningNode,
    RecoveredRefused,
    Discarded,
    CountGrew,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Notice {
    done: Done,
    count: usize,
}

impl Done {
    pub(super) fn to(self, count: usize) -> Notice {
        Notice { done: self, count }
    }

    pub(super) fn once(self) -> Notice {
        self.to(1)
    }
}

impl Notice {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (done, count) = text.split_once('-')?;
        Some(Self { done: done.parse().ok()?, count: count.parse().ok()? })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.done, self.count)
    }
}

impl Render for Notice {
    fn render(&self) -> Markup {
        let messages = counted(self.count, "message");
        let text = match self.done {
            Done::Replayed => format!("Replayed {messages}."),
            Done::Retried => format!("Retrying {messages} now."),
            Done::Backfilled => format!("Gave the handler {messages}."),
            Done::Cancelled => format!("Cancelled {messages}."),
            Done::Erased => format!("Erased {messages}."),
            Done::ErasedInPart => format!(
                "Erased {messages}, but copies may remain that this server cannot remove. Run \
                 `switchboard erase` with the same filter on each machine."
            ),
            Done::Locked => format!(
                "Passed over {messages}, because an application has locked the row in switchboard_inbox. \
                 Any others were done. Try again when its transaction has ended."
            ),
            Done::Recovered => format!("Sending {messages} that it lacked."),
            Done::Started => "That is taking a while, and goes on in the background. If it fails, \
                the admin server's log says why."
                .into(),
            Done::Added => "Added the endpoint.".into(),
            Done::Saved => "Saved the endpoint.".into(),
            Done::Paused => "Paused it. Its deliveries wait.".into(),
            Done::Resumed => "Resumed it.".into(),
            Done::Enabled => "Enabled the endpoint. Recover it to send what it has missed.".into(),
            Done::Disabled => "Disabled the endpoint.".into(),
            Done::Removed => "Removed the endpoint.".into(),
            Done::Rotated => "The endpoint has a new secret.".into(),
            Done::RotatedWithoutHeaders => "The endpoint has a new secret. Its headers were \
                encrypted with a key that is lost, so enter them again."
                .into(),
            Done::TestPassed => "The endpoint accepted the test.".into(),
            Done::TestFailed => "The test failed. The attempt below says why.".into(),
            Done::Muted => "Muted the incident.".into(),
            Done::Unmuted => "Unmuted the incident.".into(),
            Done::ForgotNode => "Forgot the node.".into(),
            Done::ForgotRunningNode => {
                "Forgot the node. If its worker is running, it comes back in a few seconds.".into()
            }
            Done::RecoveredRefused => format!("Recovered {messages}."),
            Done::Discarded => format!("Discarded {}.", counted(self.count, "refused request")),
            Done::CountGrew => {
                "There are more now than you confirmed, so nothing was changed. Check the new count."
                    .into()
            }
        };
        let tone = match self.done {
            Done::TestFailed => "bad",
            Done::ErasedInPart
            | Done::Locked
            | Done::Started
            | Done::RotatedWithoutHeaders
            | Done::CountGrew => "warn",
            _ => "good",
        };
        html! { p #done .notice.(tone) role="status" { (text) } }
    }
}
