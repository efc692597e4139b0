//! The sealer of a third of the seeds. It needs no randomness, so a seed still repeats its run.

use redrive::{Address, BoxError, Sealer};

pub struct Scramble;

fn scrambled(owner: &Address, bytes: &[u8]) -> Vec<u8> {
    // A value that is opened for another owner comes out as nonsense.
    let pad = owner.to_string().bytes().fold(0_u8, u8::wrapping_add) | 1;
    bytes.iter().map(|byte| byte ^ pad).collect()
}

impl Sealer for Scramble {
    fn seal(&self, owner: &Address, plain: &[u8]) -> Result<(String, Vec<u8>), BoxError> {
        Ok(("only".to_owned(), scrambled(owner, plain)))
    }

    fn open(&self, owner: &Address, _: &str, sealed: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(scrambled(owner, sealed))
    }
}
