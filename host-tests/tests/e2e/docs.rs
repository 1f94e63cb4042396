//! Runs the manual. On each page, in order, an `sh` block is run, and a `toml` block whose first
//! line names a file is added to that file. Blocks marked `console` keep running or need more than
//! a test has, and are left alone.

use std::path::{Path, PathBuf};

use switchboard_host_tests::rig::{Postgres, Site, built, free_addr, output, repository};

fn pages() -> Vec<PathBuf> {
    let markdown = |directory: PathBuf| {
        directory
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
    };
    markdown(repository().into()).chain(markdown(repository().join("docs"))).collect()
}

fn run_page(page: &Path) -> usize {
    let text = std::fs::read_to_string(page).unwrap();
    let blocks = text.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let blocks: Vec<_> = blocks
        .filter(|(kind, body)| *kind == "sh" || (*kind == "toml" && body.starts_with("# ")))
        .collect();
    if blocks.is_empty() {
        return 0;
    }
    let site = Site::sqlite();
    let server = site.serve(&[]);
    std::os::unix::fs::symlink(repository().join("examples"), site.path("examples")).unwrap();
    // The pages assume a receiver on the default port. Here it has one of its own.
    std::fs::create_dir(site.path("dist")).unwrap();
    let (real, url) = (built("switchboard"), server.url());
    site.write(
        "dist/switchboard",
        &format!(
            "#!/bin/sh\n[ \"$1\" != send ] || set -- \"$@\" --url {url}\nexec {real:?} \"$@\""
        ),
    );
    // Where the runbook moves the ledger to.
    let new_database = match cfg!(has = "postgres") && text.contains("$NEW_DATABASE") {
        true => Postgres::shared().database(),
        false => "sqlite://moved.db".into(),
    };
    let admin_addr = free_addr();
    for (kind, body) in &blocks {
        let body =
            body.replace("http://127.0.0.1:8080", &url).replace("127.0.0.1:8081", &admin_addr);
        if *kind == "sh" {
            let path =
                format!("{}:{}", site.path("dist").display(), std::env::var("PATH").unwrap());
            output(
                site.program("bash", &["-euo", "pipefail", "-c", &body])
                    .env("PATH", path)
                    .env("NEW_DATABASE", &new_database),
            );
        } else {
            let file = body.split_whitespace().nth(1).unwrap();
            site.write(file, &format!("{}\n{body}\n", site.read_so_far(file)));
            site.config();
        }
    }
    blocks.len()
}

#[test]
fn the_commands_in_the_manual_work() {
    assert!(pages().iter().map(|page| run_page(page)).sum::<usize>() > 15);
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let lines =
        text.split("\n```").step_by(2).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |line: &str| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    };
    lines.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_preset_is_listed() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || anchor.is_empty() || anchors(&target).iter().any(|one| one == anchor);
            assert!(target.exists() && has_anchor(), "{}: {link}", page.display());
        }
    }
    let sources = std::fs::read_to_string(repository().join("docs/sources.md")).unwrap();
    switchboard_api::verify::PRESETS
        .iter()
        .for_each(|(name, _)| crate::support::assert_has(&sources, &format!("| `{name}` |")));
}
