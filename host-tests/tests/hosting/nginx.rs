//! What `deploy/nginx.conf` refuses, passes on and logs.

use switchboard_host_tests::deployed::Nginx;
use switchboard_host_tests::rig::{Sink, free_addr, wait_until};
use switchboard_host_tests::wire::Request;

use crate::support::assert_has;

fn addr(sink: &Sink) -> String {
    format!("127.0.0.1:{}", sink.port)
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn a_burst_is_not_held_back_and_what_is_beyond_it_can_be_retried() {
    let sink = Sink::ok();
    // At this rate, a request that was held back would outlast the test's patience.
    let changes = [("rate=200r/s", "rate=1r/m"), ("burst=2000", "burst=3")];
    let nginx = Nginx::before_receiver(&addr(&sink), &changes);
    let replies =
        [(); 5].map(|()| nginx.peer.send(&Request::post("/webhook?token=hush", "{}")).unwrap());
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 200, 200, 503]);
    assert_eq!((replies[4].header("retry-after"), &replies[4].json()["ok"]), ("5", &false.into()));
    wait_until("the refusal is logged", || nginx.logs().contains("limit=REJECTED"));
    assert!(!nginx.logs().contains("hush"), "{}", nginx.logs());
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn headers_and_the_query_arrive_unchanged_and_readiness_stays_private() {
    let sink = Sink::ok();
    let nginx = Nginx::before_receiver(&addr(&sink), &[]);
    let request = Request::post("/webhooks/shop?token=a%2Bb", "{}")
        .with("X_Signature", "signed")
        .with("Authorization", "Basic dTpw");
    assert_eq!(nginx.peer.send(&request).unwrap().status, 200);
    assert_eq!(nginx.peer.send(&Request::get("/readyz")).unwrap().status, 404);
    let [received] = &sink.received()[..] else { panic!("{:?}", sink.received()) };
    assert_eq!(
        [&received.path, received.header("x_signature"), received.header("authorization")],
        ["/webhooks/shop?token=a%2Bb", "signed", "Basic dTpw"]
    );
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn no_error_puts_a_query_in_a_log() {
    let nginx = Nginx::before_receiver(&free_addr(), &[]);
    let request = Request::post("/webhooks/shop?token=hush", "{}");
    assert_eq!(nginx.peer.send(&request).unwrap().status, 502);
    assert_eq!(nginx.peer.send(&request.with("Content-Length", 1 << 30)).unwrap().status, 413);
    wait_until("both are logged", || nginx.logs().matches("POST /webhooks/shop").count() == 2);
    assert_has(nginx.logs(), "receiver=502");
    assert!(!nginx.logs().contains("hush"), "{}", nginx.logs());
}
