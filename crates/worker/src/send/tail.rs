//! The end of a command's output, with the secrets that it was given hidden.

/// How much is kept.
const TAIL_BYTES: usize = 4096;

pub(super) struct Tail<'a> {
    secrets: &'a [String],
    bytes: Vec<u8>,
    /// More than is kept, so that a secret which the cut goes through is still recognised.
    capacity: usize,
}

impl<'a> Tail<'a> {
    pub(super) fn hiding(secrets: &'a [String]) -> Self {
        let longest = secrets.iter().map(String::len).max().unwrap_or(0);
        Self { secrets, bytes: Vec::new(), capacity: TAIL_BYTES + longest }
    }

    pub(super) fn push(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(&more[more.len().saturating_sub(self.capacity)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.capacity));
    }

    /// Each byte of a secret has become a star.
    pub(super) fn finish(self) -> Vec<u8> {
        let mut shown = self.bytes.clone();
        for secret in self.secrets.iter().filter(|secret| !secret.is_empty()) {
            for (start, window) in self.bytes.windows(secret.len()).enumerate() {
                if window == secret.as_bytes() {
                    shown[start..start + secret.len()].fill(b'*');
                }
            }
        }
        shown.split_off(shown.len().saturating_sub(TAIL_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_the_cut_and_the_writes_fall() {
        let secrets = ["SECRET".to_owned()];
        for after in TAIL_BYTES - 8..=TAIL_BYTES {
            let (before, after) = (".".repeat(9000), ".".repeat(after));
            let (output, expected) =
                (format!("{before}SECRET{after}"), format!("{before}******{after}"));
            for write in [1, 5, 20_000] {
                let mut tail = Tail::hiding(&secrets);
                output.as_bytes().chunks(write).for_each(|chunk| tail.push(chunk));
                assert_eq!(tail.finish(), expected.as_bytes()[expected.len() - TAIL_BYTES..]);
            }
        }
    }
}
