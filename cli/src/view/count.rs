//! How deep a look goes, and counts that may have stopped early.

use std::fmt;
use std::iter::Sum;

use indicatif::HumanCount;
use redrive::admin::Admin;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// As quick in a large store as in a small one.
    Glance,
    Whole,
}

impl Depth {
    /// An `Admin` for one look, which can then say whether that was cut short.
    pub fn of(self, admin: &Admin) -> Admin {
        if self == Self::Glance { admin.glance() } else { admin.clone() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub number: u64,
    /// Whether there may be more.
    pub is_partial: bool,
}

impl Count {
    /// What `admin` has just counted.
    pub fn by(admin: &Admin, number: u64) -> Self {
        Self { number, is_partial: admin.is_cut_short() }
    }

    pub fn is_none(self) -> bool {
        self.number == 0 && !self.is_partial
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| Self {
            number: sum.number + count.number,
            is_partial: sum.is_partial || count.is_partial,
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", HumanCount(self.number), if self.is_partial { "+" } else { "" })
    }
}
