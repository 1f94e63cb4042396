//! The checks of `/webhooks/{source}`. Senders get a bare status; the log gets the cause.

use super::{Envelope, Source, SourceName, handshake};
use crate::config::ConfigError;
use crate::http::{Request, Response};
use crate::receiver::{Answer, Receiver};
use crate::store::{self, Dir};
use crate::verify::{Error, Event, Handshake};

pub(crate) fn handle(
    receiver: &Receiver<'_, impl Dir>,
    request: &mut Request<'_>,
    name: &str,
    query: &str,
) -> Answer {
    let Ok(name) = name.parse::<SourceName>() else { return Answer::not_found() };
    let answer = match Source::load(receiver.dir, &name) {
        Ok(Some(source)) => {
            let source =
                Source { scheme: source.scheme.with_verifiers(receiver.verifiers), ..source };
            accept(receiver, request, &source, query).unwrap_or_else(|answer| answer)
        }
        // The name is a stranger's choice, so it stays out of the field that metrics count by.
        Ok(None) => {
            let reason = format!("there is no {}", name.scheme_file());
            return Answer::unstored(Answer::not_found().response, reason);
        }
        Err(error) if receiver.dir.stat(&name.scheme_file()).is_err() => {
            return misconfigured(error);
        }
        Err(error) => misconfigured(error),
    };
    answer.of(&name)
}

fn accept(
    receiver: &Receiver<'_, impl Dir>,
    request: &mut Request<'_>,
    source: &Source,
    query: &str,
) -> Result<Answer, Answer> {
    let scheme = &source.scheme;
    match (request.method, scheme.handshake() == Some(Handshake::Meta)) {
        ("POST", _) => {}
        ("GET", true) => {
            return handshake::meta(receiver.dir, source, query).map_err(misconfigured);
        }
        (_, meta) => {
            let response = Response::empty(405).allowing(if meta { "GET, POST" } else { "POST" });
            return Err(Answer::unstored(response, "method not allowed"));
        }
    }
    let limit = receiver.settings.max_body_bytes().map_err(misconfigured)?;
    let body = request.read_body(limit).map_err(|error| refuse(error.status(), error))?;
    let secrets = source.secrets(receiver.dir, receiver.settings).map_err(misconfigured)?;

    let failed = |file: &str, error| match error {
        Error::Rejected(rejection) => refuse(400, rejection),
        Error::Config(error) => misconfigured(error.in_file(file)),
    };
    let verified = scheme
        .authenticate(&secrets.values, request.headers, &body, receiver.now)
        .map_err(|error| failed(&secrets.place, error))?;
    let position = verified.secret_position();
    let answer = match handshake::after_verifying(scheme, &verified, &secrets.values[position - 1])
    {
        Some(answer) => answer,
        None => match verified.event() {
            Ok(event) => keep(receiver, request, source, &event),
            Err(error) => failed(&source.name.scheme_file(), error),
        },
    };
    Ok(answer.note("secret", position))
}

fn keep(
    receiver: &Receiver<'_, impl Dir>,
    request: &Request<'_>,
    source: &Source,
    event: &Event<'_>,
) -> Answer {
    let acknowledgement = Response::empty(source.scheme.status());
    let answer = if source.scheme.wants(event.event_type.as_deref()) {
        let content_type = request.headers.get("content-type");
        let Receiver { dir, receipt, now, .. } = *receiver;
        let envelope = Envelope::new(&source.name, event, content_type.as_deref(), receipt, now);
        let (key, id) = (envelope.key(), envelope.message_id.clone());
        match envelope.render(&event.payload, |parts| store::commit(dir, key, receipt, id, parts)) {
            Ok(proof) => Answer::durable(&proof, acknowledgement),
            Err(error) => refuse(500, error),
        }
    } else {
        Answer::unstored(acknowledgement, "its type is not in `events`")
    };
    answer.note("event_id", &event.id).note("event_type", &event.event_type)
}

pub(super) fn refuse(status: u16, reason: impl ToString) -> Answer {
    Answer::unstored(Response::empty(status), reason)
}

fn misconfigured(error: ConfigError) -> Answer {
    refuse(500, error)
}
