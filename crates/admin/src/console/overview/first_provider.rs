//! How to connect a provider, for an installation that has no messages yet.

use maud::{Markup, html};
use switchboard_api::previews;
use switchboard_operations::SourceSummary;
use switchboard_web::parts::{copy_button, sentence};

use crate::console::setup;

/// The source that the commands name until a real one has been added.
const EXAMPLE: &str = "stripe";

pub(super) fn card(sources: &[SourceSummary]) -> Markup {
    // `init` makes the source for previews, so it is no sign that a provider has been chosen.
    let source = sources.iter().find(|source| source.configured && source.name != previews::SOURCE);
    let name = source.map_or(EXAMPLE, |source| &source.name);
    html! {
        section.card aria-labelledby="first-provider" {
            .head {
                h2 #first-provider { "No messages yet. Connect a provider" }
                a.button.small href="./sources" { "See the sources" }
            }
            .body { ol.steps.roomy {
                @if source.is_none() {
                    (step("Find your provider's preset", "switchboard source presets"))
                    (step(
                        "Add a source on the receiver's machine. Use your provider in place of Stripe, and the \
                         receiver's public address in place of `YOUR-HOST`. It asks for the signing secret",
                        &format!("switchboard source add {EXAMPLE} --preset {EXAMPLE} --url https://YOUR-HOST"),
                    ))
                }
                (step("Start the receiver, unless it is running", "switchboard serve"))
                (step("Start the worker, unless it is running", "switchboard work"))
                @match source.map(setup::url) {
                    Some(url) if url.contains("YOUR-HOST") => (step(
                        "Give the provider this URL, with the receiver's public address in place of `YOUR-HOST`",
                        &url,
                    )),
                    Some(url) => (step("Give the provider this URL", &url)),
                    None => li { "Give the provider the source's URL. It appears here once the source is added." },
                }
                (step(
                    "Try it with a signed sample. The message appears here by itself",
                    &format!("switchboard send --source {name}"),
                ))
            } }
        }
    }
}

fn step(instruction: &str, to_copy: &str) -> Markup {
    html! {
        li {
            p { (sentence(instruction)) }
            .row { pre.block.grow { (to_copy) } (copy_button(to_copy, "Copy")) }
        }
    }
}
