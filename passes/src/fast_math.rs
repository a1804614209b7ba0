//! The rewrites that change results, each of which is off until it is asked for.

use std::str::FromStr;

/// What the compiler may give up for speed. The default is nothing. It parses from a list such as `winograd,finite`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FastMath {
    /// Use Winograd's algorithm for a convolution that does not ask for `HIGH` or `HIGHEST` precision. Integers are then
    /// not exact, and a huge or non-finite pixel spreads past its window.
    pub winograd: bool,
    /// Drop products and sums with a constant zero. `0 * inf` and `0 * NaN` then give 0, and zeros may change sign.
    pub finite: bool,
}

impl FastMath {
    /// Every freedom, as a bare `--fast-math` gives.
    pub const ALL: Self = Self { winograd: true, finite: true };
}

impl FromStr for FastMath {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').try_fold(Self::default(), |others, name| match name.trim() {
            "winograd" => Ok(Self { winograd: true, ..others }),
            "finite" => Ok(Self { finite: true, ..others }),
            name => Err(format!("expected `winograd` or `finite`, not `{}`", name.escape_debug())),
        })
    }
}
