//! Labels and branch names.

use std::process::Command;

use proptest::prelude::*;
use switchboard_api::previews::{Branch, Label};

#[test]
fn labels_follow_the_contract() {
    let label = |owner, name: &str, number| Label::new(owner, name, number).to_string();
    assert_eq!(label("ephpm", "my-blog", 42), "ephpm-my-blog-pr-42");
    assert_eq!(label("ephpm", "My_Repo", 1), "ephpm-my-repo-pr-1-1f61f7");
    assert_eq!(label("ephpm", "répo", 1), "ephpm-r-po-pr-1-7a0df9");
    assert_eq!(label("o", &"a".repeat(56), 1), format!("o-{}-pr-1", "a".repeat(56)));
    assert_eq!(label("o", &"a".repeat(57), 1), format!("o-{}-758d7f", "a".repeat(54)));
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn a_label_fits_dns_and_tells_numbers_apart(owner in "[a-zA-Z0-9._é-]{1,100}", name in "[a-z._-]{1,100}", number in 1..1_000_000_000u32) {
        let label = Label::new(&owner, &name, number);
        prop_assert!(label.len() <= 63 && !label.starts_with('-') && !label.ends_with('-'));
        prop_assert!(label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        prop_assert_eq!(Label::try_from(label.to_string()), Ok(label.clone()));
        prop_assert_ne!(Label::new(&owner, &name, number + 1), label);
    }

    #[test]
    fn a_branch_is_valid_when_git_says_so(name in r"(a|b|é|#|@|\]|\{|-|/|\.|lock|\.lock|HEAD){0,5}([ ~^:?*\[\\\x01\x7f]|a{0,2}|){1}(a|/|\.|){1}") {
        let git = Command::new("git").args(["check-ref-format", &format!("refs/heads/{name}")]).status().unwrap();
        prop_assert_eq!(Branch::try_from(name.clone()).is_ok(), git.success() && !name.starts_with('-'));
    }
}
