//! A form's text field, with its label, its help and its error.

use maud::{Markup, Render, html};

use crate::parts::sentence;

/// What was wrong with a form.
#[derive(Debug, Clone, Copy)]
pub struct Mistake<'a> {
    /// The name of the field that is at fault, if one is.
    pub field: Option<&'a str>,
    /// What is wrong. It may start with the field's name and a colon.
    pub message: &'a str,
}

/// A labelled text field.
#[derive(Default)]
pub struct Field<'a> {
    /// The name that the form sends it under.
    pub name: &'a str,
    /// What a person reads above it.
    pub label: &'a str,
    /// What it holds at first.
    pub value: &'a str,
    /// Shown while it is empty.
    pub example: Option<&'a str>,
    /// A sentence below it.
    pub help: Option<&'a str>,
    /// Whether the browser refuses to send it empty.
    pub is_required: bool,
    /// Whether it takes several lines.
    pub has_lines: bool,
    /// What was wrong with the form; it is shown if it names this field.
    pub error: Option<Mistake<'a>>,
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let error = self.error.filter(|error| error.field == Some(self.name));
        let (id, note_id) = (format!("field-{}", self.name), format!("note-{}", self.name));
        let note = (error.is_some() || self.help.is_some()).then_some(&note_id);
        let invalid = error.map(|_| "true");
        html! {
            .field {
                label for=(id) { (self.label) }
                @if self.has_lines {
                    textarea.mono id=(id) name=(self.name) rows="3" placeholder=[self.example]
                        required[self.is_required] aria-describedby=[note] aria-invalid=[invalid]
                        autofocus[error.is_some()] spellcheck="false" autocomplete="off" { (self.value) }
                } @else {
                    input id=(id) name=(self.name) value=(self.value) placeholder=[self.example]
                        required[self.is_required] aria-describedby=[note] aria-invalid=[invalid]
                        autofocus[error.is_some()] spellcheck="false" autocomplete="off"
                        autocapitalize="off";
                }
                @if let Some(error) = error {
                    @let why = error.message.strip_prefix(&format!("{}: ", self.name));
                    p.toned.bad id=(note_id) role="alert" { (sentence(why.unwrap_or(error.message))) }
                } @else if let Some(help) = self.help {
                    p.muted id=(note_id) { (sentence(help)) }
                }
            }
        }
    }
}
