//! Index expressions as code: words for what all lanes share, and packs for the rest.

use hlolift_frontend::ElementType::{self, S32, S64, U8, U64};
use hlolift_frontend::{BinaryOp, Comparison};
use smallvec::SmallVec;

use super::elements::Elements;
use crate::emit::{Address, Pack, Word};
use crate::index::{Atom, AtomKind, Condition, Expr, Sum};

impl Elements<'_> {
    /// The part of an expression that all lanes share, and the rest.
    pub fn parts(&mut self, expr: Expr) -> (Expr, SmallVec<[(Atom, i64); 4]>) {
        let Sum { constant, terms } = self.algebra.sum(expr).clone();
        let is_lanewise = self.lanewise.is_some();
        let (varying, terms) = terms.into_iter().partition(|term| is_lanewise || self.algebra.varies(term.0));
        (self.algebra.intern(Sum { constant, terms }), varying)
    }

    /// A uniform integer as a word. An unsigned one that is too large for that becomes one that is merely large.
    pub fn index_word(&mut self, pack: &Pack) -> Word {
        let word = self.e.to_word(pack);
        if pack.element != U64 {
            return word;
        }
        let large = self.e.word(i64::MAX / 2);
        let fits = self.e.compare_unsigned_words(Comparison::Lt, word, large);
        self.e.select_word(fits, word, large)
    }

    fn atom_word(&mut self, atom: Atom) -> Word {
        let unclamped = match self.algebra.kind(atom).clone() {
            AtomKind::Lane => unreachable!("lanes differ"),
            AtomKind::Variable(_) => return self.words[&atom],
            AtomKind::Quotient(x, divisor) => {
                let x = self.word(x);
                return self.e.div(x, divisor);
            }
            AtomKind::Remainder(x, divisor) => {
                let x = self.word(x);
                return self.e.rem(x, divisor);
            }
            AtomKind::Clamped(x) => self.word(x),
            AtomKind::Element(value, index) => {
                let element = self.value(value, &index);
                self.index_word(&element)
            }
        };
        self.clamped_word(unclamped, self.algebra.max(atom))
    }

    pub fn clamped_word(&mut self, word: Word, max: i64) -> Word {
        let (zero, max) = (self.e.word(0), self.e.word(max));
        let positive = self.e.max(word, zero);
        self.e.min(positive, max)
    }

    /// `base + scale * expr`, summed from the outermost term in, so that the most is hoisted.
    fn sum_onto(&mut self, base: Word, expr: Expr, scale: i64) -> Address {
        let Sum { mut constant, terms } = self.algebra.sum(expr).clone();
        let mut words: SmallVec<[Word; 4]> = SmallVec::new();
        for (atom, coefficient) in terms {
            let word = self.atom_word(atom);
            match self.e.known(word) {
                Some(known) => constant += known * coefficient,
                None => words.push(self.e.mul_constant(word, coefficient * scale)),
            }
        }
        words.sort_by_key(|&word| self.e.word_depth(word));
        Address { base: words.into_iter().fold(base, |sum, word| self.e.add(sum, word)), offset: constant * scale }
    }

    /// An expression that all lanes share.
    pub fn word(&mut self, expr: Expr) -> Word {
        let zero = self.e.word(0);
        let sum = self.sum_onto(zero, expr, 1);
        self.e.address_word(sum)
    }

    pub fn atom_pack(&mut self, atom: Atom) -> Pack {
        let max = self.algebra.max(atom);
        let with = |pack: &Pack, op: BinaryOp, constant: i64, this: &mut Self| {
            let constant = this.e.constant(pack.element, constant as u64);
            this.e.binary(op, pack, &constant)
        };
        let unclamped = match self.algebra.kind(atom).clone() {
            AtomKind::Lane => return self.e.iota(S32, max as usize + 1),
            AtomKind::Variable(_) => unreachable!("lanes share a variable"),
            AtomKind::Quotient(x, divisor) => return with(&self.pack(x), BinaryOp::Divide, divisor, self),
            AtomKind::Remainder(x, divisor) => return with(&self.pack(x), BinaryOp::Remainder, divisor, self),
            AtomKind::Clamped(x) => self.pack(x),
            AtomKind::Element(value, index) => {
                let element = self.value(value, &index);
                let bits = if i32::try_from(max).is_ok() { element.element.bits().max(32) } else { 64 };
                self.e.convert(&element, ElementType::integer(element.element.is_signed(), bits))
            }
        };
        let positive = with(&unclamped, BinaryOp::Maximum, 0, self);
        with(&positive, BinaryOp::Minimum, max, self)
    }

    /// An expression's value in each lane, as s32 if that holds it, and else as s64.
    pub fn pack(&mut self, expr: Expr) -> Pack {
        let (low, high) = self.algebra.bounds(expr);
        let element = if i32::try_from(low).is_ok() && i32::try_from(high).is_ok() { S32 } else { S64 };
        let mask = u64::MAX >> (64 - element.bits());
        let (shared, varying) = self.parts(expr);
        let (shared, terms) = (self.word(shared), self.algebra.intern(Sum { constant: 0, terms: varying.clone() }));
        if let Some(lanes) = self.algebra.in_each_lane(terms).filter(|lanes| lanes.len() > 1) {
            let lanes: Vec<u64> = lanes.into_iter().map(|value| value as u64 & mask).collect();
            let (shared, lanes) = (self.e.from_word(element, shared), self.e.constants(element, &lanes));
            return self.e.binary(BinaryOp::Add, &shared, &lanes);
        }
        varying.into_iter().fold(self.e.from_word(element, shared), |sum, (atom, coefficient)| {
            let term = self.atom_pack(atom);
            let mut term = self.e.convert(&term, element);
            if coefficient != 1 {
                let factor = self.e.constant(element, coefficient as u64 & mask);
                term = self.e.binary(BinaryOp::Multiply, &term, &factor);
            }
            self.e.binary(BinaryOp::Add, &sum, &term)
        })
    }

    /// 1 for each lane in which all the conditions hold, if they depend on nothing but the lane.
    fn known_outcomes(&self, conditions: &[Condition]) -> Option<Vec<u64>> {
        let lanes = conditions.iter().find_map(|condition| self.algebra.lanes(condition.expr))?;
        let holds = |lane| {
            let test =
                |all, c: &Condition| Some(all & u64::from((0..=c.max).contains(&self.algebra.at_lane(c.expr, lane)?)));
            conditions.iter().try_fold(1, test)
        };
        (0..lanes as i64).map(holds).collect()
    }

    /// `0 <= expr <= max` for dense packs, if the expression counts up with the lanes: the lanes' numbers are compared
    /// as bytes with where that starts and stops holding.
    fn holds_in_byte_lanes(&mut self, expr: Expr, max: i64) -> Option<Pack> {
        self.e.has_dense_packs().then_some(())?;
        let (first, along) = self.parts(expr);
        let lanes = self.counting_lanes(&along).filter(|&lanes| lanes <= u8::MAX.into())?;
        let first = self.word(first);
        let [start, end] = [0, max + 1].map(|bound| {
            let bound = self.e.word(bound);
            let distance = self.e.sub(bound, first);
            let lane = self.clamped_word(distance, lanes);
            self.e.from_word(U8, lane)
        });
        let numbers = self.e.iota(U8, lanes as usize);
        Some(self.e.formula([&numbers, &start, &end], |[lane, start, end]| lane.ge(start) & lane.lt(end)))
    }

    /// How many lanes there are, if these terms are just the lane's number.
    pub fn counting_lanes(&self, terms: &[(Atom, i64)]) -> Option<i64> {
        match *terms {
            [(lane, 1)] if *self.algebra.kind(lane) == AtomKind::Lane => Some(self.algebra.max(lane) + 1),
            _ => None,
        }
    }

    /// Whether all of some conditions hold, in each lane.
    pub fn all(&mut self, conditions: &[Condition]) -> Pack {
        if let Some(lanes) = self.known_outcomes(conditions) {
            return self.e.constants(ElementType::Pred, &lanes);
        }
        let mut all = self.e.constant(ElementType::Pred, 1);
        for &Condition { expr, max } in conditions {
            if let Some(holds) = self.holds_in_byte_lanes(expr, max) {
                all = self.e.binary(BinaryOp::And, &all, &holds);
                continue;
            }
            let (x, (low, high)) = (self.pack(expr), self.algebra.bounds(expr));
            for (comparison, bound, matters) in [(Comparison::Ge, 0, low < 0), (Comparison::Le, max, high > max)] {
                if matters {
                    let bound = self.e.constant(x.element, bound as u64);
                    let holds = self.e.compare(comparison, &x, &bound);
                    all = self.e.binary(BinaryOp::And, &all, &holds);
                }
            }
        }
        all
    }

    /// One of some registers.
    pub fn pick(&mut self, packs: &[Pack], position: Expr) -> Pack {
        let (low, high) = self.algebra.bounds(position);
        let (first, last) = (low.max(0) as usize, (high as usize).min(packs.len() - 1));
        (first + 1..=last).fold(packs[first].clone(), |others, i| {
            let positions = self.pack(position);
            let this = self.e.constant(positions.element, i as u64);
            let is_this = self.e.compare(Comparison::Eq, &positions, &this);
            self.e.select(&is_this, &packs[i], &others)
        })
    }

    /// The address of an element that all lanes share.
    pub fn address(&mut self, base: Address, element: ElementType, offset: Expr) -> Address {
        self.sum_onto(base.base, offset, element.bytes() as i64).plus(base.offset)
    }
}
