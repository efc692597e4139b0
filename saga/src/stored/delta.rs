//! A value's bytes, told as pieces of the bytes that it had before.

use serde::{Deserialize, Serialize};

/// A shorter stretch of the old bytes is not worth referring to.
const BLOCK: usize = 16;
/// How far past the last sure match the old bytes are searched, in case they repeat themselves.
const NEARBY: usize = 128;
/// A match this long is no accident, and is taken without looking for a better one.
const SURE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delta {
    pieces: Vec<Piece>,
    /// Of the result, which would be nonsense if the old bytes were others.
    checksum: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Piece {
    Old { start: u32, length: u32 },
    New(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Where in the old bytes a block is likely to be. Of blocks that hash alike, it knows the first.
struct Blocks(Vec<u32>);

impl Blocks {
    fn of(old: &[u8]) -> Self {
        let mut blocks = Self(vec![0; old.len() / BLOCK * 2 + 1]);
        for (index, block) in old.as_chunks().0.iter().enumerate().rev() {
            let slot = blocks.slot(block);
            blocks.0[slot] = (index * BLOCK) as u32;
        }
        blocks
    }

    fn slot(&self, block: &[u8; BLOCK]) -> usize {
        let hash = u128::from_le_bytes(*block).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        (((hash >> 96) * self.0.len() as u128) >> 32) as usize
    }

    fn find(&self, old: &[u8], block: &[u8; BLOCK]) -> Option<usize> {
        Some(self.0[self.slot(block)] as usize).filter(|start| old[*start..].starts_with(block))
    }
}

/// How many bytes the two begin with alike.
fn common_start(one: &[u8], other: &[u8]) -> usize {
    let whole = one.chunks_exact(64).zip(other.chunks_exact(64)).take_while(|(a, b)| a == b).count() * 64;
    whole + one[whole..].iter().zip(&other[whole..]).take_while(|(a, b)| a == b).count()
}

/// The start and length of the longest match for `wanted`, at `found` or soon after `last_end`.
fn best_match(old: &[u8], wanted: &[u8], found: usize, last_end: usize) -> (usize, usize) {
    let mut best = (found, 0);
    for start in (last_end..old.len()).take(NEARBY).chain([found]) {
        let length = common_start(&old[start..], wanted);
        if length > best.1 {
            best = (start, length);
        }
        if length >= SURE {
            break;
        }
    }
    best
}

impl Delta {
    /// `None` unless it is well short of `new` itself.
    pub(crate) fn between(old: &[u8], new: &[u8]) -> Option<Self> {
        if new.len() > Self::most_bytes(old) || u32::try_from(old.len()).is_err() {
            return None;
        }
        let (blocks, mut pieces) = (Blocks::of(old), Vec::new());
        let (mut told, mut at, mut last_end) = (0, 0, 0);
        while let Some(block) = new[at..].first_chunk() {
            let Some(found) = blocks.find(old, block) else {
                at += 1;
                continue;
            };
            let (start, length) = best_match(old, &new[at..], found, last_end);
            let pairs = old[..start].iter().rev().zip(new[told..at].iter().rev());
            let before = pairs.take_while(|(a, b)| a == b).count();
            if at - before > told {
                pieces.push(Piece::New(new[told..at - before].to_vec()));
            }
            pieces.push(Piece::Old { start: (start - before) as u32, length: (before + length) as u32 });
            at += length;
            told = at;
            if length >= SURE {
                last_end = start + length;
            }
        }
        if told < new.len() {
            pieces.push(Piece::New(new[told..].to_vec()));
        }
        let size = |piece: &Piece| if let Piece::New(bytes) = piece { 2 + bytes.len() } else { 6 };
        let is_short = pieces.iter().map(size).sum::<usize>() < new.len() / 2;
        is_short.then(|| Self { pieces, checksum: crc32fast::hash(new) })
    }

    /// Bounds what a damaged delta can make its reader allocate.
    fn most_bytes(old: &[u8]) -> usize {
        old.len().saturating_mul(2)
    }

    /// `None` if it was not made from `old`.
    pub(crate) fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        let parts = self.pieces.iter().map(|piece| match piece {
            Piece::Old { start, length } => old.get(*start as usize..)?.get(..*length as usize),
            Piece::New(bytes) => Some(&bytes[..]),
        });
        let parts: Vec<&[u8]> = parts.collect::<Option<_>>()?;
        let length = parts.iter().try_fold(0_usize, |sum, part| sum.checked_add(part.len()))?;
        let new = (length <= Self::most_bytes(old)).then(|| parts.concat())?;
        (crc32fast::hash(&new) == self.checksum).then_some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_edits_come_back_exactly_and_stay_small() {
        for seed in 0..500 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let letters = rng.u8(1..=255);
            let old = Vec::from_iter((0..rng.usize(2000..6000)).map(|_| rng.u8(..letters)));
            let mut new = old.clone();
            for _ in 0..rng.u8(..5) {
                let start = rng.usize(..new.len());
                let cut = start..new.len().min(start + rng.usize(..100));
                new.splice(cut, Vec::from_iter((0..rng.u8(..50)).map(|_| rng.u8(..))));
            }
            let delta = Delta::between(&old, &new).unwrap_or_else(|| panic!("seed {seed} gave no delta"));
            assert_eq!(delta.apply(&old), Some(new), "seed {seed}");
            assert!(delta.pieces.len() < 40, "seed {seed} gave {} pieces", delta.pieces.len());
            assert_eq!(delta.apply(&Vec::from_iter(old.iter().map(|byte| !byte))), None, "seed {seed}");
        }
    }
}
