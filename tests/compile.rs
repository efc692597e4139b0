//! What the compiler says about likely mistakes. `TRYBUILD=overwrite` records new messages.

#[test]
#[ignore = "the messages differ between versions of the compiler"]
fn likely_mistakes_get_readable_messages() {
    trybuild::TestCases::new().compile_fail("tests/compile/*.rs");
}
