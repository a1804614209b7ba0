//! Index expressions: sums of bounded atoms. The bounds let divisions, remainders and range checks simplify away.
//!
//! With `i < 6` and `lane < 8`, `(32 * j + 8 * i + lane) % 16` is `8 * (i % 2) + lane`, which is one vector load.

use hlolift_frontend::{Value, row_major_strides};
use hlolift_passes::shapes::gcd;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Equal expressions of one [`Algebra`] have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Expr(u32);

/// An unknown between 0 and its maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Atom(u32);

/// One expression for each dimension of an array.
pub type Index = SmallVec<[Expr; 8]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AtomKind {
    /// The position in a vector.
    Lane,
    /// A loop's counter, or another word that the kernel binds.
    Variable(usize),
    /// Of an expression that is never negative.
    Quotient(Expr, i64),
    Remainder(Expr, i64),
    /// Held between 0 and the atom's maximum.
    Clamped(Expr),
    /// An element of an integer array, held between 0 and the atom's maximum.
    Element(Value, Index),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    pub constant: i64,
    /// Sorted by atom, without zero coefficients.
    pub terms: SmallVec<[(Atom, i64); 4]>,
}

struct AtomData {
    kind: AtomKind,
    max: i64,
    /// The lanes and variables that it depends on, sorted.
    leaves: SmallVec<[Atom; 4]>,
}

#[derive(Default)]
pub struct Algebra {
    sums: Vec<Sum>,
    sum_ids: FxHashMap<Sum, Expr>,
    /// The answers of [`Self::divide`] so far. Every reshape asks the same again for each copy of a body.
    divisions: FxHashMap<(Expr, i64), (Expr, Expr)>,
    atoms: Vec<AtomData>,
    atom_ids: FxHashMap<(AtomKind, i64), Atom>,
}

impl Algebra {
    pub fn sum(&self, expr: Expr) -> &Sum {
        &self.sums[expr.0 as usize]
    }

    pub fn kind(&self, atom: Atom) -> &AtomKind {
        &self.atoms[atom.0 as usize].kind
    }

    pub fn max(&self, atom: Atom) -> i64 {
        self.atoms[atom.0 as usize].max
    }

    /// The lanes and variables that an atom depends on, oldest first.
    pub fn leaves(&self, atom: Atom) -> &[Atom] {
        &self.atoms[atom.0 as usize].leaves
    }

    /// Whether an atom differs from lane to lane.
    pub fn varies(&self, atom: Atom) -> bool {
        self.leaves(atom).iter().any(|&leaf| *self.kind(leaf) == AtomKind::Lane)
    }

    /// The expressions inside an atom.
    pub fn arguments(&self, atom: Atom) -> &[Expr] {
        match self.kind(atom) {
            AtomKind::Lane | AtomKind::Variable(_) => &[],
            AtomKind::Quotient(x, _) | AtomKind::Remainder(x, _) | AtomKind::Clamped(x) => std::slice::from_ref(x),
            AtomKind::Element(_, index) => index,
        }
    }

    pub fn intern(&mut self, mut sum: Sum) -> Expr {
        sum.terms.sort_unstable();
        sum.terms.dedup_by(|later, first| {
            first.1 += if later.0 == first.0 { later.1 } else { 0 };
            later.0 == first.0
        });
        sum.terms.retain(|term| term.1 != 0);
        *self.sum_ids.entry(sum).or_insert_with_key(|sum| {
            self.sums.push(sum.clone());
            Expr(self.sums.len() as u32 - 1)
        })
    }

    pub fn constant(&mut self, constant: i64) -> Expr {
        self.intern(Sum { constant, terms: SmallVec::new() })
    }

    /// An atom as an expression, which is 0 if the atom can be nothing else.
    pub fn atom(&mut self, kind: AtomKind, max: i64) -> Expr {
        if max == 0 {
            return self.constant(0);
        }
        let next = Atom(self.atoms.len() as u32);
        let atom = *self.atom_ids.entry((kind.clone(), max)).or_insert(next);
        if atom == next {
            let is_leaf = matches!(kind, AtomKind::Lane | AtomKind::Variable(_));
            self.atoms.push(AtomData { kind, max, leaves: SmallVec::new() });
            let inner = self.arguments(atom).iter().flat_map(|&x| &self.sum(x).terms);
            let mut leaves: SmallVec<_> = inner.flat_map(|term| self.leaves(term.0)).copied().collect();
            leaves.extend(is_leaf.then_some(atom));
            leaves.sort_unstable();
            leaves.dedup();
            self.atoms[atom.0 as usize].leaves = leaves;
        }
        self.intern(Sum { constant: 0, terms: smallvec::smallvec![(atom, 1)] })
    }

    /// A new unknown below `count`.
    pub fn variable(&mut self, count: usize) -> Expr {
        self.atom(AtomKind::Variable(self.atoms.len()), count as i64 - 1)
    }

    pub fn lane(&mut self, count: usize) -> Expr {
        self.atom(AtomKind::Lane, count as i64 - 1)
    }

    /// The atom of an expression that [`Self::atom`] made, unless that was a constant.
    pub fn as_atom(&self, expr: Expr) -> Option<Atom> {
        self.sum(expr).terms.first().map(|term| term.0)
    }

    /// `constant` plus each expression times its factor.
    pub fn linear(&mut self, constant: i64, parts: impl IntoIterator<Item = (Expr, i64)>) -> Expr {
        let mut total = Sum { constant, terms: SmallVec::new() };
        for (expr, factor) in parts {
            let sum = self.sum(expr);
            total.constant += sum.constant * factor;
            sum.terms.iter().for_each(|&(atom, coefficient)| total.terms.push((atom, coefficient * factor)));
        }
        self.intern(total)
    }

    pub fn add(&mut self, a: Expr, b: Expr) -> Expr {
        self.linear(0, [(a, 1), (b, 1)])
    }

    pub fn shifted(&mut self, x: Expr, by: i64) -> Expr {
        if by == 0 { x } else { self.linear(by, [(x, 1)]) }
    }

    /// The least and the greatest value.
    pub fn bounds(&self, expr: Expr) -> (i64, i64) {
        let sum = self.sum(expr);
        sum.terms.iter().fold((sum.constant, sum.constant), |(low, high), &(atom, coefficient)| {
            let extreme = coefficient * self.max(atom);
            (low + extreme.min(0), high + extreme.max(0))
        })
    }

    /// An expression's value in one lane, if it depends on nothing else.
    pub fn at_lane(&self, expr: Expr, lane: i64) -> Option<i64> {
        let sum = self.sum(expr);
        sum.terms.iter().try_fold(sum.constant, |total, &(atom, coefficient)| {
            let value = match *self.kind(atom) {
                AtomKind::Lane => lane,
                AtomKind::Quotient(x, divisor) => self.at_lane(x, lane)? / divisor,
                AtomKind::Remainder(x, divisor) => self.at_lane(x, lane)? % divisor,
                AtomKind::Clamped(x) => self.at_lane(x, lane)?.clamp(0, self.max(atom)),
                AtomKind::Variable(_) | AtomKind::Element(..) => return None,
            };
            Some(total + coefficient * value)
        })
    }

    /// An expression's values in all its lanes, or its one value, if it depends on nothing else.
    pub fn in_each_lane(&self, expr: Expr) -> Option<Vec<i64>> {
        (0..self.lanes(expr).unwrap_or(1) as i64).map(|lane| self.at_lane(expr, lane)).collect()
    }

    /// How many lanes an expression has, if it is not the same in all.
    pub fn lanes(&self, expr: Expr) -> Option<usize> {
        let mut leaves = self.sum(expr).terms.iter().flat_map(|term| self.leaves(term.0));
        leaves.find(|&&leaf| *self.kind(leaf) == AtomKind::Lane).map(|&lane| self.max(lane) as usize + 1)
    }

    /// How much an expression grows with a lane or a variable, if that is a constant.
    pub fn stride(&self, expr: Expr, leaf: Atom) -> Option<i64> {
        let mut dependent = self.sum(expr).terms.iter().filter(|term| self.leaves(term.0).contains(&leaf));
        dependent.try_fold(0, |_, &(atom, coefficient)| (atom == leaf).then_some(coefficient))
    }

    /// `x` as `divisor * whole + rest`, where the least value of `rest` is in `0..divisor`.
    fn split(&mut self, x: Expr, divisor: i64) -> (Expr, Expr) {
        let Sum { constant, terms } = self.sum(x).clone();
        let (mut whole, rest): (SmallVec<_>, _) = terms.into_iter().partition(|term| term.1 % divisor == 0);
        whole.iter_mut().for_each(|term: &mut (Atom, i64)| term.1 /= divisor);
        let rest = self.intern(Sum { constant, terms: rest });
        let carried = self.bounds(rest).0.div_euclid(divisor);
        (self.intern(Sum { constant: carried, terms: whole }), self.shifted(rest, -carried * divisor))
    }

    /// The floor of `x / divisor`, and the remainder.
    pub fn divide(&mut self, x: Expr, divisor: i64) -> (Expr, Expr) {
        if let Some(&answer) = self.divisions.get(&(x, divisor)) {
            return answer;
        }
        let answer = self.divide_anew(x, divisor);
        self.divisions.insert((x, divisor), answer);
        answer
    }

    fn divide_anew(&mut self, x: Expr, divisor: i64) -> (Expr, Expr) {
        let (whole, rest) = self.split(x, divisor);
        let high = self.bounds(rest).1;
        if high < divisor {
            return (whole, rest);
        }
        // With `rest = g * coarse + fine` and `fine < g`, the fine part cannot carry.
        let mut factors: SmallVec<[i64; 4]> = self.sum(rest).terms.iter().map(|term| gcd(term.1, divisor)).collect();
        factors.sort_unstable();
        for g in factors.into_iter().rev().filter(|&g| g > 1) {
            let (coarse, fine) = self.split(rest, g);
            if self.bounds(fine).1 < g {
                let (quotient, remainder) = self.divide(coarse, divisor / g);
                return (self.add(whole, quotient), self.linear(0, [(remainder, g), (fine, 1)]));
            }
        }
        let quotient = match *self.sum(rest) {
            Sum { constant: 0, ref terms }
                if let [(atom, 1)] = terms[..]
                    && let AtomKind::Quotient(inner, first) = *self.kind(atom) =>
            {
                self.divide(inner, first * divisor).0
            }
            _ => self.atom(AtomKind::Quotient(rest, divisor), high / divisor),
        };
        (self.add(whole, quotient), self.atom(AtomKind::Remainder(rest, divisor), divisor - 1))
    }

    /// `x` held between 0 and `max`.
    pub fn clamp(&mut self, x: Expr, max: i64) -> Expr {
        match self.bounds(x) {
            (_, high) if high <= 0 => self.constant(0),
            (low, _) if low >= max => self.constant(max),
            (low, high) if low >= 0 && high <= max => x,
            (_, high) => self.atom(AtomKind::Clamped(x), max.min(high)),
        }
    }

    /// The offset of an index in an array with these strides. Quotients and remainders of one number join up again.
    pub fn offset(&mut self, index: &[Expr], strides: &[usize]) -> Expr {
        let mut offset = match (index, strides) {
            (&[x], [1]) => x,
            _ => self.linear(0, index.iter().zip(strides).map(|(&x, &stride)| (x, stride as i64))),
        };
        while let Some(simpler) = self.rejoined(offset) {
            offset = simpler;
        }
        offset
    }

    /// Rewrites one `x % c` as `x - c * (x / c)`, if that quotient cancels another.
    fn rejoined(&mut self, expr: Expr) -> Option<Expr> {
        let count = self.sum(expr).terms.len();
        (0..count).find_map(|term| {
            let (atom, factor) = self.sum(expr).terms[term];
            let AtomKind::Remainder(x, divisor) = *self.kind(atom) else { return None };
            let (quotient, remainder) = self.divide(x, divisor);
            let cancelled = self.linear(0, [(expr, 1), (remainder, -factor), (quotient, -factor * divisor)]);
            let cancels = self.sum(cancelled).terms.len() + 1 < count;
            cancels.then(|| self.linear(0, [(cancelled, 1), (x, factor)]))
        })
    }

    /// The row-major position of an index.
    pub fn position(&mut self, index: &[Expr], shape: &[usize]) -> Expr {
        self.offset(index, &row_major_strides(shape))
    }

    /// The index at a row-major position, which must lie within the shape.
    pub fn index_at(&mut self, position: Expr, shape: &[usize]) -> Index {
        let mut index = Index::new();
        let mut rest = position;
        for (d, &size) in shape.iter().enumerate().rev() {
            if size > 1 && shape[..d].iter().all(|&outer| outer == 1) {
                index.push(std::mem::replace(&mut rest, self.constant(0)));
            } else {
                let (quotient, remainder) = self.divide(rest, size as i64);
                index.push(remainder);
                rest = quotient;
            }
        }
        index.reverse();
        index
    }

    /// The index in one shape of the element that has this index in another.
    pub fn reshaped(&mut self, index: &[Expr], from: &[usize], to: &[usize]) -> Index {
        // Runs of dimensions with the same number of elements on both sides do not mix.
        let mut result = Index::new();
        let (mut start, mut end, mut covered) = (0, 0, 1);
        let mut wanted = 1;
        for (d, &size) in to.iter().enumerate() {
            wanted *= size;
            while covered < wanted {
                covered *= from[end];
                end += 1;
            }
            if covered == wanted {
                let position = self.position(&index[start..end], &from[start..end]);
                let run = self.index_at(position, &to[result.len()..=d]);
                result.extend_from_slice(&run);
                start = end;
            }
        }
        result
    }
}
