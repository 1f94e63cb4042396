//! The units, under a real systemd that is process 1 of a machine of its own.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use switchboard_host_tests::deployed::{deliver_during, deploy_file};
use switchboard_host_tests::rig::{
    PortalTab, Process, Site, built, output, repository, wait_until,
};
use switchboard_host_tests::wire::Request;
use switchboard_host_tests::{fixtures, signer};

use crate::support::{assert_has, job, peer};

/// It sees this machine read-only, but for its own /etc, /var and /usr/local/bin. It has its own
/// processes, network and control group, and no unit but a few empty targets.
const BOOT: &str = r#"
mkdir -p var/lib var/cache var/log var/tmp bin && chmod -R 755 var bin && cp "$SWITCHBOARD" bin/
cp -a /etc etc && cp -a "$DEPLOY" var/deploy && rm -rf etc/systemd etc/switchboard
mkdir -p etc/systemd/system/service.d && cd etc/systemd/system
for target in sysinit basic sockets multi-user; do
  printf '[Unit]\nDefaultDependencies=no\n' > $target.target
done
printf '[Service]\nStandardOutput=append:/var/log/units\n' > service.d/log.conf
cd ../../..
echo $$ > "$GROUP/cgroup.procs"
exec bwrap --unshare-pid --as-pid-1 --unshare-net --unshare-uts --unshare-ipc --unshare-cgroup \
  --die-with-parent --new-session --cap-add ALL --ro-bind / / --proc /proc --dev /dev \
  --ro-bind /proc/sys /proc/sys --tmpfs /run --tmpfs /tmp --tmpfs /sys \
  --bind etc /etc --bind var /var --bind bin /usr/local/bin --chdir / --clearenv \
  --setenv container test --setenv SYSTEMD_UNIT_PATH /etc/systemd/system \
  --setenv SYSTEMD_GENERATOR_PATH /run/none \
  /bin/sh -c 'mkdir -p /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup &&
              exec /lib/systemd/systemd --system --unit=multi-user.target --log-target=null'
"#;

/// Everything in it ends when this is dropped.
struct Machine {
    init: String,
    _sandbox: Process,
    _group: ControlGroup,
    site: Site,
}

impl Machine {
    /// The calling thread joins its network.
    fn boot() -> Self {
        let (site, group) = (Site::sqlite(), ControlGroup::new());
        let mut boot = site.program("sh", &["-ec", BOOT]);
        boot.env("SWITCHBOARD", built("switchboard")).env("DEPLOY", repository().join("deploy"));
        let mut sandbox = Process::start(boot.env("GROUP", &group.0));

        let mut init = String::new();
        wait_until("systemd has started", || {
            assert!(sandbox.is_running(), "the sandbox exited");
            let children = format!("/proc/{0}/task/{0}/children", sandbox.id());
            init = fs::read_to_string(children).unwrap_or_default().trim().into();
            fs::exists(format!("/proc/{init}/root/run/systemd/private")).is_ok_and(|found| found)
                && fs::read_to_string(format!("/proc/{init}/comm"))
                    .is_ok_and(|name| name == "systemd\n")
        });
        let network = File::open(format!("/proc/{init}/ns/net")).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        Self { init, _sandbox: sandbox, _group: group, site }
    }

    /// Runs a script as its root.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let args = ["--all", "--root", "--wd", "--target", &self.init, "sh", "-ec", script];
        output(&mut self.site.program("nsenter", &args)).trim().into()
    }

    fn property(&self, unit: &str, name: &str) -> String {
        self.run(&format!("systemctl show --value --property {name} {unit}"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.site.path("var/log/units")).unwrap_or_default();
            log.lines().rev().take(20).for_each(|line| eprintln!("{line}"));
        }
    }
}

/// A new group below our own.
struct ControlGroup(PathBuf);

impl ControlGroup {
    fn new() -> Self {
        let mounts = output(Command::new("findmnt").args(["-n", "-t", "cgroup2", "-o", "TARGET"]));
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let ours = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
        let mount = mounts.lines().next().unwrap();
        let path = format!("{mount}{ours}/switchboard-test-{}", fastrand::u64(..));
        fs::create_dir(&path).unwrap();
        Self(path.into())
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        let mut remove = Command::new("find");
        remove.arg(&self.0).args(["-type", "d", "-delete"]);
        wait_until("its processes have ended", || remove.output().unwrap().status.success());
    }
}

const SERVE: &str = "switchboard-serve";
const WORK: &str = "switchboard-work";

/// Installs as the manual says.
fn install() -> Machine {
    let machine = Machine::boot();
    machine.run(&format!(
        "cd /var && deploy/setup
         echo {} > /var/lib/switchboard/state/webhook_secret
         cp deploy/switchboard-* /etc/systemd/system/
         systemctl enable --now switchboard-serve switchboard-work",
        Site::SECRET
    ));
    machine
}

#[test]
#[cfg_attr(not(has = "boot"), ignore = "needs root, bubblewrap, systemd and cgroup2")]
fn the_receiver_outlasts_restarts_failures_and_a_new_state_directory() {
    let (machine, receiver) = (install(), peer("127.0.0.1:8080"));
    let queued = || machine.run("ls /var/lib/switchboard/state/queue/*.json | wc -l");
    assert_eq!(receiver.send(&job()).unwrap().status, 202);

    let answers = deliver_during(&receiver, || {
        for _ in 0..3 {
            let _stalled = receiver.start(&job().with("Content-Length", 100_000)).unwrap();
            machine.run("systemctl restart switchboard-serve");
            receiver.send(&Request::get("/healthz")).unwrap();
        }
    });
    assert_eq!(queued(), (answers.count + 1).to_string());

    machine.run(
        "echo SWITCHBOARD_ALLOW_FORKS=maybe > /etc/switchboard/receiver.env
         systemctl restart switchboard-serve",
    );
    wait_until("it has failed eight times", || {
        machine.property(SERVE, "NRestarts").parse::<u32>().unwrap() >= 8
    });
    let mut waiting = receiver.start(&job()).unwrap();
    machine.run("rm /etc/switchboard/receiver.env");
    assert_eq!(switchboard_host_tests::wire::Reply::read(&mut waiting).unwrap().status, 202);

    // A running process renames its temporary files, which can make one try at copying fail.
    machine.run(
        "cd /var/lib/switchboard
         cp -a state new || (rm -r new && cp -a state new)
         rm new/queue/*.json && mv state old && mv -T new state",
    );
    assert_eq!(receiver.send(&job()).unwrap().status, 202);
    assert_eq!(queued(), "1");
}

#[test]
#[cfg_attr(not(has = "boot"), ignore = "needs root, bubblewrap, systemd and cgroup2")]
fn the_worker_builds_in_a_sandbox_reloads_and_leaves_what_handlers_left_running() {
    let machine = install();
    machine.run(
        r#"cat >> /etc/switchboard/switchboard.toml <<'END'
[[handler]]
name = "leave"
source = "previews"
command = ["sh", "-ec", """
  bwrap --unshare-all --share-net --ro-bind / / --proc /proc --dev /dev true
  sleep 600 >/dev/null 2>&1 & echo $! > /var/lib/switchboard/work/left"""]
END
systemctl restart switchboard-work"#,
    );
    let payload = fixtures::pull_request("acme/site", 1, "opened").to_string();
    peer("127.0.0.1:8080").send(&signer::github(Site::SECRET, "pull_request", payload)).unwrap();
    wait_until("the handler has run", || {
        !machine.run("switchboardctl list --json --state processed").is_empty()
    });

    let worker = machine.property(WORK, "MainPID");
    machine.run("systemctl reload switchboard-work");
    wait_until("it has reloaded", || {
        machine.site.read_so_far("var/log/units").contains("reloaded")
    });
    assert_eq!(machine.property(WORK, "MainPID"), worker);

    machine.run("systemctl restart switchboard-work");
    assert_ne!(machine.property(WORK, "MainPID"), worker);
    assert_has(machine.run("cat /proc/$(cat /var/lib/switchboard/work/left)/status"), "sleeping");
    assert_eq!(machine.property(WORK, "OOMPolicy"), "continue");
}

/// A running systemd passes over a key or a value that it does not know. This does not.
#[test]
#[cfg_attr(not(has = "systemd"), ignore = "needs systemd-analyze")]
fn systemd_has_no_complaint_about_any_unit() {
    let site = Site::sqlite();
    let files = fs::read_dir(repository().join("deploy")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let units: Vec<_> = names.filter(|name| name.starts_with("switchboard-")).collect();
    let binary = built("switchboard").display().to_string();
    for unit in &units {
        site.write(unit, &deploy_file(unit).replace("/usr/local/bin/switchboard", &binary));
    }
    let paths = units.iter().map(|unit| site.path(unit));
    let ran = site.program("systemd-analyze", &["verify"]).args(paths).output().unwrap();
    let complaints = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success() && !complaints.contains("switchboard-"), "{complaints}");
}

#[test]
#[cfg_attr(not(has = "boot"), ignore = "needs root, bubblewrap, systemd and cgroup2")]
fn the_portal_serves_a_link_and_cannot_read_the_installation() {
    let (machine, portal) = (install(), peer("127.0.0.1:8082"));
    machine.run(
        "echo 'SWITCHBOARD_PORTAL_NAME=Example Shop' > /etc/switchboard/portal.env
         systemctl enable --now switchboard-admin switchboard-portal",
    );
    for server in [&peer("127.0.0.1:8081"), &portal] {
        wait_until("it listens", || server.send(&Request::get("/healthz")).is_ok());
    }
    let tab = PortalTab::open(&portal, &machine.run("switchboardctl tenant link acme"));
    assert_has(&tab.get("").body, "Endpoints · Example Shop");
    let process = machine.property("switchboard-portal", "MainPID");
    let seen = machine.run(&format!(
        "cd /proc/{process}/root && find etc/switchboard var/lib/switchboard -mindepth 1"
    ));
    assert_eq!(seen, "");
}
