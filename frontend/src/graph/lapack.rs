//! What each LAPACK call takes and gives, as JAX declares it.

use super::linear_algebra::{LapackOption, LapackRoutine, matrix, square};
use super::shape::{ShapeError, require};
use super::{ArrayType, ElementType};

impl LapackOption {
    /// Its value among a call's options.
    pub fn value_in(self, options: &[(LapackOption, i64)]) -> Option<i64> {
        options.iter().find(|option| option.0 == self).map(|option| option.1)
    }

    /// Whether its value among a call's options is this letter.
    pub fn is(self, letter: char, options: &[(LapackOption, i64)]) -> bool {
        self.value_in(options) == Some(letter as i64)
    }
}

impl LapackRoutine {
    /// The options that are letters, each with the letters that it may be.
    fn letters(self) -> &'static [(LapackOption, &'static str)] {
        use LapackOption::*;
        match self {
            Self::Potrf | Self::Sytrd => &[(Uplo, "LU")],
            Self::Trsm => &[(Side, "LR"), (Uplo, "LU"), (TransX, "NTC"), (Diag, "NU")],
            Self::Gesdd | Self::Gesvd => &[(Mode, "ASN")],
            Self::Syevd => &[(Mode, "NV"), (Uplo, "LU")],
            Self::Geev => &[(ComputeLeft, "NV"), (ComputeRight, "NV")],
            Self::Gees => &[(Mode, "NV"), (Sort, "N")],
            _ => &[],
        }
    }

    /// Checks the options, and that every operand and result has the type that the first operand implies.
    pub(super) fn check(
        self,
        options: &[(LapackOption, i64)],
        operands: &[&ArrayType],
        results: &[ArrayType],
    ) -> Result<(), ShapeError> {
        let name = self.name();
        for &(option, letters) in self.letters() {
            require!(
                letters.chars().any(|letter| option.is(letter, options)),
                "the {} of {name} must be one of the letters {letters}",
                option.name()
            );
        }
        let (Some(&first), Some(&last)) = (operands.first(), operands.last()) else {
            return Err(ShapeError(format!("{name} needs a matrix")));
        };
        let element = first.element;
        require!(self.target(element).is_some(), "{name} does not take {element}");
        let (batch, m, n) = match self {
            _ if self.is_tridiagonal() => matrix(last)?,
            Self::Potrf | Self::Trsm | Self::Syevd | Self::Geev | Self::Gees | Self::Gehrd | Self::Sytrd => {
                square(first).map(|(batch, n)| (batch, n, n))?
            }
            _ => matrix(first)?,
        };
        require!(m.max(n) <= i32::MAX as usize, "{first} is too large for {name}");
        let of = |element, sizes: &[usize]| ArrayType::new(element, &[batch, sizes].concat());
        let (own, real, index) = (
            |sizes: &[usize]| of(element, sizes),
            |sizes: &[usize]| of(element.real(), sizes),
            |sizes: &[usize]| of(ElementType::S32, sizes),
        );
        let pair = if element.real() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
        let (a, info, k, fewer) = (|| own(&[m, n]), || index(&[]), m.min(n), n.saturating_sub(1));
        // Real routines give the eigenvalues' real and imaginary parts apart.
        let eigenvalues = || vec![own(&[n]); if element.is_complex() { 1 } else { 2 }];
        // The second matrix of a solve or a product, whose other size is free.
        let beside =
            |left: bool| matrix(last).map(|(_, rows, columns)| own(&if left { [m, columns] } else { [rows, m] }));
        let taus = || own(&[operands.get(1).and_then(|taus| taus.shape.last()).map_or(0, |&count| count.min(k))]);

        let (takes, gives) = match self {
            Self::Potrf => (vec![a()], vec![a(), info()]),
            Self::Getrf => (vec![a()], vec![a(), index(&[k]), info()]),
            Self::Trsm => beside(LapackOption::Side.is('L', options)).map(|b| (vec![a(), b.clone()], vec![b]))?,
            Self::Geqrf => (vec![a()], vec![a(), own(&[k])]),
            Self::Geqp3 => (vec![a(), index(&[n])], vec![a(), index(&[n]), own(&[k])]),
            Self::Orgqr => {
                require!(m >= n, "{first} has more columns than rows");
                (vec![a(), taus()], vec![a()])
            }
            Self::Ormqr => beside(LapackOption::Left.value_in(options) == Some(1))
                .map(|c| (vec![a(), taus(), c.clone()], vec![c]))?,
            Self::Gesdd | Self::Gesvd => {
                let vectors = match results.get(2..4) {
                    Some(unused) if LapackOption::Mode.is('N', options) => unused.to_vec(),
                    _ if LapackOption::Mode.is('S', options) => vec![own(&[m, k]), own(&[k, n])],
                    _ => vec![own(&[m, m]), own(&[n, n])],
                };
                (vec![a()], [vec![a(), real(&[k])], vectors, vec![info()]].concat())
            }
            Self::Syevd => (vec![a()], vec![a(), real(&[n]), info()]),
            Self::Geev => (vec![a()], [eigenvalues(), vec![of(pair, &[n, n]), of(pair, &[n, n]), info()]].concat()),
            Self::Gees => (vec![a()], [vec![a(), a()], eigenvalues(), vec![info(), info()]].concat()),
            Self::Gehrd => {
                let [low, high] =
                    [LapackOption::Low, LapackOption::High].map(|option| option.value_in(options).unwrap_or(0));
                require!(n == 0 || 1 <= low && low <= high && high <= n as i64, "{name} needs 1 <= low <= high <= {n}");
                (vec![a()], vec![a(), own(&[fewer]), info()])
            }
            Self::Sytrd => (vec![a()], vec![a(), real(&[n]), real(&[fewer]), own(&[fewer]), info()]),
            Self::Gtsv => {
                let takes = vec![own(&[m]), own(&[m]), own(&[m]), a()];
                (takes.clone(), [takes, vec![info()]].concat())
            }
            Self::Lagts => (vec![own(&[m]), own(&[m]), own(&[m]), a()], vec![a()]),
        };
        let listed = |types: &[ArrayType]| types.iter().map(ArrayType::to_string).collect::<Vec<_>>().join(", ");
        require!(takes.iter().eq(operands.iter().copied()), "the operands of {name} must be ({})", listed(&takes));
        require!(gives == results, "the results of {name} must be ({})", listed(&gives));
        Ok(())
    }
}
