//! Mistakes in `[github]` and in its files are named.

use switchboard_host_tests::rig::{Site, output};

use crate::mock::KEY;
use crate::support::{APP, assert_has, catch_up, connect};

#[test]
fn each_mistake_is_named_and_no_secret_is_shown() {
    let site = Site::sqlite();
    assert_has(site.fail(&["github", "catch-up"], ""), "has no [github] table");
    site.write(
        "wrong.pem",
        "-----BEGIN RSA PRIVATE KEY-----\naHVzaA==\n-----END RSA PRIVATE KEY-----\n",
    );
    site.write("two.token", "hush\nhush\n");
    site.write(".switchboard/app.pem", &KEY.0);
    let hooks = "hooks = ['acme']\nreceiver_url = 'https://hooks.example.com'";
    for (table, why) in [
        ("", "give `app_id` and `key_file`"),
        ("app_id = 1", "go together"),
        ("app_id = 1.5\nkey_file = 'app.pem'", "the App's id or its client id"),
        ("app_id = 1\nkey_file = 'missing.pem'", "missing.pem"),
        ("app_id = 1\nkey_file = 'wrong.pem'", "is not an RSA private key"),
        ("app_id = 1\nkey_file = '.switchboard/app.pem'", "inside the state directory"),
        ("token_file = 'github.token'\nhooks = ['acme']", "`receiver_url` go together"),
        ("token_file = 'github.token'\nhooks = ['acme/../x']", "neither owner/name nor"),
        (&format!("token_file = 'two.token'\n{hooks}"), "must hold one token"),
        (&format!("{APP}catch_up = 'never'"), r#"or "off""#),
    ] {
        let github = connect(&site, table);
        for command in [&["github", "catch-up"][..], &["work", "--once"]] {
            let said = site.fail(command, "");
            assert_has(&said, why);
            assert!(!said.contains("hush"), "{said}");
        }
        assert_eq!(github.api.count(), 0);
    }

    let _github = connect(&site, "app_id = 54321\nkey_file = 'app.pem'");
    assert_has(
        site.fail(&["github", "catch-up"], ""),
        "401 to GET /api/v3/app/hook/deliveries: Bad credentials",
    );
}

#[test]
fn a_key_works_however_it_was_saved_and_so_does_a_client_id() {
    let site = Site::sqlite();
    let _github = connect(&site, "app_id = 'Iv23client'\nkey_file = 'app.pem'");
    let pkcs8 =
        output(&mut site.program("openssl", &["pkcs8", "-topk8", "-nocrypt", "-in", "app.pem"]));
    for text in [format!("\u{feff}{}\r\n", KEY.0.replace('\n', "\r\n")), pkcs8] {
        site.write("app.pem", &text);
        assert_eq!(catch_up(&site, &[]), 0);
    }
}
