//! Work that kills its worker.

use serde_json::Value;
use switchboard_host_tests::rig::{Process, Site, wait_until};

use crate::support::{assert_has, handler, ingest, once, show, states, text};

on_both_databases!(a_message_that_kills_the_worker_fails_the_third_time_and_takes_no_other_along);

fn a_message_that_kills_the_worker_fails_the_third_time_and_takes_no_other_along(site: Site) {
    // Each handler's other work is running whenever the bad one is, unless it is kept apart.
    site.write(
        "run.sh",
        "#!/bin/sh\necho $SWITCHBOARD_HANDLER $SWITCHBOARD_EVENT_ID $SWITCHBOARD_ATTEMPT >> attempts\nsleep 0.2\n\
         if test \"$SWITCHBOARD_HANDLER $SWITCHBOARD_EVENT_ID\" = 'risky bad' -a ! -e fixed; then kill -9 $PPID; fi\nsleep 0.4",
    );
    let handlers =
        ["risky", "safe"].map(|name| handler(name, "shop", "command = ['./run.sh']\ntries = 1"));
    site.configure(&format!("lease = '2s'\n{}", handlers.concat()));
    ingest(&site, &["before", "bad", "after"]);
    let start = || Process::start(&mut site.command(&["work"], ""));
    let (mut worker, mut deaths) = (start(), 0);
    wait_until("nothing is pending", || {
        if !worker.is_running() {
            (worker, deaths) = (start(), deaths + 1);
        }
        site.count("pending") == 0
    });
    assert!(worker.stop().success());
    assert_eq!(
        (states(&site), deaths),
        (["processed", "failed", "processed"].map(String::from).into(), 3)
    );

    let deliveries = show(&site, 2)["deliveries"].clone();
    assert_eq!([&deliveries[0]["state"], &deliveries[1]["state"]], ["failed", "processed"]);
    assert_has(&deliveries[0]["error"], "3 times in a row");
    let errors = |attempts: &Value| {
        attempts.as_array().unwrap().iter().map(|one| text(&one["error"])).collect::<Vec<_>>()
    };
    assert_eq!(
        errors(&deliveries[0]["attempts"]),
        ["the worker that held it died or was cut off"; 3]
    );
    let log = site.read("attempts");
    assert_eq!(
        log.lines().filter_map(|line| line.strip_prefix("risky bad ")).collect::<Vec<_>>(),
        ["1", "2", "3"]
    );

    site.write("fixed", "");
    site.run(&["replay"], "");
    once(&site);
    assert_eq!(states(&site), ["processed"; 3]);
}
