//! For the modules that have `Site` in scope.

/// Runs each function, which takes a `Site`, once on SQLite and once on PostgreSQL.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Site::sqlite()) })*
        }
        mod postgres {
            $(#[test] #[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
            fn $test() { super::$test(super::Site::postgres()) })*
        }
    };
}
