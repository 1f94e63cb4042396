//! What each kind of signature, a batch and gzip cost the receiver.

use std::fs;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use serde_json::json;
use switchboard_host_tests::fixtures::padded;
use switchboard_host_tests::rig::{Load, Site, output};
use switchboard_host_tests::wire::Request;

use crate::Bench;
use crate::receiver::{COLUMNS, accepted, figures, serve_with_log};
use crate::report::Table;

/// What comes before a P-256 point in a public key's DER.
const P256_PREFIX: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";

#[derive(Clone, Copy)]
enum Shape {
    Plain,
    Batch,
    Gzip,
}

pub fn kinds(bench: &Bench) -> io::Result<()> {
    let cases = [
        ("`token`", "token", Shape::Plain),
        ("`hmac-sha1`", "hmac-sha1", Shape::Plain),
        ("`hmac-sha256`", "hmac-sha256", Shape::Plain),
        ("`hmac-sha512`", "hmac-sha512", Shape::Plain),
        ("`ed25519`", "ed25519", Shape::Plain),
        ("`ecdsa-p256`", "ecdsa-p256", Shape::Plain),
        ("`hmac-sha256`, a batch of 500-byte events", "hmac-sha256", Shape::Batch),
        ("`hmac-sha256`, gzip", "hmac-sha256", Shape::Gzip),
    ];
    let mut table = Table::new("kind, body", COLUMNS);
    for _ in 0..bench.args.rounds {
        for (name, algorithm, shape) in cases {
            for bytes in [1_000, 240_000] {
                let site = bench.site(false);
                let load = Load::new([add_source(&site, algorithm, shape, bytes)?]).lasting(1.0);
                let server = serve_with_log(&site);
                let measured = accepted(&load, &server);
                assert_eq!(site.waiting(), measured.acknowledged.len(), "{name}");
                table.add(&format!("{name}, {} kB", bytes / 1000), figures(&measured, &server));
            }
        }
    }
    table.print();
    Ok(())
}

/// Adds the source `kind`, and returns a delivery to it.
fn add_source(site: &Site, algorithm: &str, shape: Shape, bytes: usize) -> io::Result<Request> {
    let (body, reading) = match shape {
        Shape::Batch => {
            let events = (0..bytes / 500).map(|id| padded(&json!({ "id": id }), 500));
            (format!("[{}]", Vec::from_iter(events).join(",")), "split = '/'\nid = '/id'")
        }
        _ => (padded(&json!({ "id": 1 }), bytes), "id = 'header:X-GitHub-Delivery'"),
    };
    let mut request = Request::post("/webhooks/kind", body);
    if let Shape::Gzip = shape {
        fs::write(site.path("body"), &request.body)?;
        output(&mut site.program("gzip", &["body"]));
        request = Request { body: fs::read(site.path("body.gz"))?, ..request };
        request = request.with("Content-Encoding", "gzip");
    }
    let Signed { secret, signature, keys } = sign(algorithm, &request.body);
    site.write(".switchboard/sources/kind.secret", &secret);
    site.write(
        ".switchboard/sources/kind.toml",
        &format!("algorithm = '{algorithm}'\nsignature_header = 'Signature'\n{keys}\n{reading}"),
    );
    Ok(request.with("Signature", signature))
}

struct Signed {
    secret: String,
    signature: String,
    /// Lines for the source's file that say how the secret is written.
    keys: &'static str,
}

fn sign(algorithm: &str, body: &[u8]) -> Signed {
    let shared = |signature| Signed { secret: Site::SECRET.into(), signature, keys: "" };
    let mac = |hash| hex::encode(hmac::sign(&hmac::Key::new(hash, Site::SECRET.as_bytes()), body));
    let public = |key: &[u8], signature| Signed {
        secret: BASE64_STANDARD.encode(key),
        signature: hex::encode(signature),
        keys: "key = 'base64'",
    };
    match algorithm {
        "token" => shared(Site::SECRET.into()),
        "hmac-sha1" => shared(mac(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY)),
        "hmac-sha256" => shared(mac(hmac::HMAC_SHA256)),
        "hmac-sha512" => shared(mac(hmac::HMAC_SHA512)),
        "ed25519" => {
            let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).expect("a key");
            public(pair.public_key().as_ref(), pair.sign(body))
        }
        "ecdsa-p256" => {
            let (curve, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
            let pkcs8 = EcdsaKeyPair::generate_pkcs8(curve, &random).expect("a key");
            let pair = EcdsaKeyPair::from_pkcs8(curve, pkcs8.as_ref(), &random).expect("a key");
            let prefix = hex::decode(P256_PREFIX).expect("hex");
            let key = [&prefix, pair.public_key().as_ref()].concat();
            public(&key, pair.sign(&random, body).expect("a signature"))
        }
        other => panic!("no signer for {other}"),
    }
}
