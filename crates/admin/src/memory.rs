//! The server's budgets for the memory that slow clients can make it hold.

use switchboard_web::budget::Budget;

pub(crate) struct Memory {
    /// For answers that have been made and not yet sent.
    pub(crate) answers: Budget,
    /// For the bodies of API requests.
    pub(crate) api_bodies: Budget,
    /// For the console's forms. It is separate because anyone can post the sign-in form.
    pub(crate) forms: Budget,
}

impl Default for Memory {
    fn default() -> Self {
        let (answers, api_bodies, forms) = (128 << 20, 64 << 20, 16 << 20);
        Self {
            answers: Budget::new(answers),
            api_bodies: Budget::new(api_bodies),
            forms: Budget::new(forms),
        }
    }
}
