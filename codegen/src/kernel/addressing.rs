//! Index expressions as code: words for what all lanes share, packs for the rest, and the loads and stores at them.

use hlolift_frontend::ElementType::{self, S32, S64, U8, U64};
use hlolift_frontend::{BinaryOp, Comparison};
use smallvec::SmallVec;

use super::elements::{Elements, Mode, Source};
use crate::emit::{Access, Address, Cache, Carried, Emitter, Likelihood, Pack, Word};
use crate::index::{Atom, Condition, Expr, Kind, STREAMED_BYTES, Sum, WIDEST_SPREAD};

/// How far a large nest prefetches: in squares where it transposes, and else in bytes. Stores leave a core in order,
/// so without it each waits for its line in turn.
const SQUARES_AHEAD: usize = 2;
const STORED_AHEAD: usize = 1024;

/// How the lanes' elements lie, from the address that they share.
enum Spread {
    Strided {
        lanes: usize,
        stride: i64,
    },
    /// At offsets that are known now.
    Fixed(Vec<i64>),
    Scattered(Pack),
}

fn at_offsets(address: Address, element: ElementType, offsets: &[i64]) -> Vec<Address> {
    offsets.iter().map(|offset| address.plus(offset * element.bytes() as i64)).collect()
}

impl Elements<'_> {
    /// The part of an expression that all lanes share, and the rest.
    fn parts(&mut self, expr: Expr) -> (Expr, SmallVec<[(Atom, i64); 4]>) {
        let Sum { constant, terms } = self.algebra.sum(expr).clone();
        let is_lanewise = matches!(self.mode, Mode::Lanewise(_));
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
            Kind::Lane => unreachable!("lanes differ"),
            Kind::Variable(_) => return self.words[&atom],
            Kind::Quotient(x, divisor) => {
                let x = self.word(x);
                return self.e.div(x, divisor);
            }
            Kind::Remainder(x, divisor) => {
                let x = self.word(x);
                return self.e.rem(x, divisor);
            }
            Kind::Clamped(x) => self.word(x),
            Kind::Element(value, index) => {
                let element = self.value(value, &index);
                self.index_word(&element)
            }
        };
        self.clamped_word(unclamped, self.algebra.max(atom))
    }

    fn clamped_word(&mut self, word: Word, max: i64) -> Word {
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

    fn atom_pack(&mut self, atom: Atom) -> Pack {
        let max = self.algebra.max(atom);
        let with = |pack: &Pack, op: BinaryOp, constant: i64, this: &mut Self| {
            let constant = this.e.constant(pack.element, constant as u64);
            this.e.binary(op, pack, &constant)
        };
        let unclamped = match self.algebra.kind(atom).clone() {
            Kind::Lane => return self.e.iota(S32, max as usize + 1),
            Kind::Variable(_) => unreachable!("lanes share a variable"),
            Kind::Quotient(x, divisor) => return with(&self.pack(x), BinaryOp::Divide, divisor, self),
            Kind::Remainder(x, divisor) => return with(&self.pack(x), BinaryOp::Remainder, divisor, self),
            Kind::Clamped(x) => self.pack(x),
            Kind::Element(value, index) => {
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
        self.dense_lane_bits?;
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
    fn counting_lanes(&self, terms: &[(Atom, i64)]) -> Option<i64> {
        match *terms {
            [(lane, 1)] if *self.algebra.kind(lane) == Kind::Lane => Some(self.algebra.max(lane) + 1),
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

    fn locate(&mut self, base: Address, element: ElementType, offset: Expr) -> (Address, Spread) {
        let (shared, terms) = self.parts(offset);
        let spread = match terms[..] {
            [] => Spread::Strided { lanes: 1, stride: 1 },
            [(atom, stride)] if *self.algebra.kind(atom) == Kind::Lane => {
                Spread::Strided { lanes: self.algebra.max(atom) as usize + 1, stride }
            }
            _ => {
                let varying = self.algebra.intern(Sum { constant: 0, terms });
                let fixed = self.algebra.in_each_lane(varying);
                fixed.map_or_else(|| Spread::Scattered(self.pack(varying)), Spread::Fixed)
            }
        };
        (self.address(base, element, shared), spread)
    }

    pub fn load(&mut self, base: Address, element: ElementType, offset: Expr, access: Access) -> Pack {
        if let Some(pack) = self.load_clamped(base, element, offset, access) {
            return pack;
        }
        match self.locate(base, element, offset) {
            (address, Spread::Strided { lanes, stride }) => {
                for distance in std::mem::take(&mut self.ahead) {
                    let further = self.e.add(address.base, distance);
                    self.e.prefetch(Address::from(further).plus(address.offset), Cache::Second);
                }
                self.e.load_strided(element, lanes, address, stride, access)
            }
            (address, Spread::Fixed(offsets)) => {
                let (low, high) = offsets
                    .iter()
                    .fold((i64::MAX, i64::MIN), |(low, high), &offset| (low.min(offset), high.max(offset)));
                if high - low >= (WIDEST_SPREAD * offsets.len()) as i64 {
                    return self.e.load_each(element, &at_offsets(address, element, &offsets), access);
                }
                let span =
                    self.e.load(element, (high - low + 1) as usize, address.plus(low * element.bytes() as i64), access);
                self.e.permute(&span, &offsets.iter().map(|offset| (offset - low) as usize).collect::<Vec<_>>())
            }
            (address, Spread::Scattered(offsets)) => self.e.gather(element, address, &offsets, access),
        }
    }

    /// Lanes that run side by side until they meet an edge, at a place known only when running, as in a roll by a
    /// variable amount. Only a pack that straddles the edge gathers.
    fn load_clamped(&mut self, base: Address, element: ElementType, offset: Expr, access: Access) -> Option<Pack> {
        let (shared, terms) = self.parts(offset);
        let ([(atom, 1)], &Kind::Clamped(x)) = (&terms[..], self.algebra.kind(terms.first()?.0)) else { return None };
        let ((first, along), max) = (self.parts(x), self.algebra.max(*atom));
        let lanes = self.counting_lanes(&along)?;
        if lanes > max || self.algebra.sum(first).terms.is_empty() {
            return None;
        }
        let (address, first) = (self.address(base, element, shared), self.word(first));
        let at = |e: &mut Emitter, index| {
            e.element_address(address.base, index, element.bytes() as i64).plus(address.offset)
        };
        let is_below = |e: &mut Emitter, word, bound| {
            let bound = e.word(bound);
            e.compare_unsigned_words(Comparison::Lt, word, bound)
        };
        let is_inside = is_below(self.e, first, max + 2 - lanes);
        let mut inside = self.e.begin_if(is_inside, Likelihood::Even);
        let start = at(self.e, first);
        let side_by_side = self.e.load(element, lanes as usize, start, access);
        self.e.begin_else(&mut inside, &Carried::packs([side_by_side]));

        let last = self.e.add_constant(first, lanes - 1);
        let straddles = is_below(self.e, last, max + lanes);
        let mut edge = self.e.begin_if(straddles, Likelihood::Cold);
        let gathered = if self.dense_lane_bits.is_some() {
            self.load_across_edge(address, element, first, [lanes, max], access)
        } else {
            let offsets = self.scoped(|this| this.atom_pack(*atom));
            self.e.gather(element, address, &offsets, access)
        };
        self.e.begin_else(&mut edge, &Carried::packs([gathered]));
        let nearest = self.clamped_word(first, max);
        let nearest = at(self.e, nearest);
        let repeated = self.e.load(element, 1, nearest, access);
        let repeated = self.e.splat(&repeated, lanes as usize);
        let outside = self.e.end_if(edge, &Carried::packs([repeated]));
        self.e.end_if(inside, &outside).packs.pop()
    }

    /// Dense packs have too many lanes to gather. The stack gets the nearest whole pack of the row `0..=max` between
    /// packs of its two ends, and the lanes from `first` on, of which some lie in the row, are read from there.
    fn load_across_edge(
        &mut self,
        row: Address,
        element: ElementType,
        first: Word,
        [lanes, max]: [i64; 2],
        access: Access,
    ) -> Pack {
        let (size, nearest) = (element.bytes() as i64, self.clamped_word(first, max + 1 - lanes));
        let inside = self.e.element_address(row.base, nearest, size).plus(row.offset);
        let slot = self.e.stack_slot(3 * (lanes * size) as usize);
        for (place, (address, stride)) in (0..).zip([(row, 0), (inside, 1), (row.plus(max * size), 0)]) {
            let pack = self.e.load_strided(element, lanes as usize, address, stride, access);
            self.e.store(&pack, Address::from(slot).plus(place * lanes * size));
        }
        let shift = self.e.sub(first, nearest);
        let start = self.e.element_address(slot, shift, size).plus(lanes * size);
        self.e.load(element, lanes as usize, start, Access::Ordered)
    }

    /// Reads a parameter.
    pub fn read(&mut self, parameter: usize, offset: Expr) -> Pack {
        let ty = self.function.ty(self.function.parameters()[parameter]);
        let element = ty.element;
        match self.sources[parameter].clone() {
            Source::Registers(packs) => self.pick(&packs, offset),
            Source::Held(packs, address) => self.read_held(&packs, address, element, offset),
            Source::Memory(base, access) => {
                if self.runs_down_strips && ty.bytes() >= STREAMED_BYTES {
                    self.prefetch_next_strip(base, element, offset);
                }
                self.read_square(parameter, base, element, offset, access)
                    .unwrap_or_else(|| self.load(base, element, offset, access))
            }
        }
    }

    /// Asks for the lanes that follow these in their row.
    fn prefetch_next_strip(&mut self, base: Address, element: ElementType, offset: Expr) {
        let (shared, terms) = self.parts(offset);
        let Some(lanes) = self.counting_lanes(&terms) else { return };
        let (address, bytes) = (self.address(base, element, shared), lanes * element.bytes() as i64);
        for ahead in (bytes..2 * bytes).step_by(Cache::LINE) {
            self.e.prefetch(address.plus(ahead), Cache::Second);
        }
    }

    /// A strided load that is contiguous from one copy of the body to the next, as a column of a square.
    fn read_square(
        &mut self,
        parameter: usize,
        base: Address,
        element: ElementType,
        offset: Expr,
        access: Access,
    ) -> Option<Pack> {
        let (counter, squares) = self.squares.as_ref()?;
        let (counter, copy) = (*counter, self.e.known(self.words[counter])? as usize);
        if let Some(columns) = squares.get(&(parameter, offset)) {
            return Some(columns[copy].clone());
        }
        (copy == 0 && self.algebra.stride(offset, counter) == Some(1)).then_some(())?;
        let (address, Spread::Strided { lanes: lanes @ 2.., stride: stride @ (..-2 | 3..) }) =
            self.locate(base, element, offset)
        else {
            return None;
        };
        let (length, step) = (self.algebra.max(counter) as usize + 1, stride * element.bytes() as i64);
        if self.prefetches && self.abreast.is_some() {
            // The ends of the rows, as their starts share a line with the square beside.
            let end = address.plus((length * element.bytes()) as i64 - 1);
            for lane in SQUARES_AHEAD * lanes..(SQUARES_AHEAD + 1) * lanes {
                self.e.prefetch(end.plus(lane as i64 * step), Cache::First);
            }
        }
        let rows: Vec<Pack> =
            (0..lanes as i64).map(|lane| self.e.load(element, length, address.plus(lane * step), access)).collect();
        let columns = self.e.transpose(&rows);
        Some(self.squares.as_mut()?.1.entry((parameter, offset)).or_insert(columns)[0].clone())
    }

    /// If the pack may go past the caches, whether it starts on a line, which the array's own alignment then decides.
    fn streaming_test(&mut self, pack: &Pack, base: Address, offset: Expr) -> Option<Word> {
        let (sum, size) = (self.algebra.sum(offset), pack.element.bytes() as i64);
        let keeps_alignment = |&(atom, factor): &(Atom, i64)| {
            *self.algebra.kind(atom) == Kind::Lane || factor * size % Cache::LINE as i64 == 0
        };
        (self.streams && self.e.can_stream(pack) && sum.terms.iter().all(keeps_alignment)).then_some(())?;
        let first = self.e.address_word(base.plus(sum.constant * size % Cache::LINE as i64));
        let (mask, zero) = (self.e.word(Cache::LINE as i64 - 1), self.e.word(0));
        let past = self.e.and(first, mask);
        Some(self.e.compare_words(Comparison::Eq, past, zero))
    }

    fn store_through_caches(&mut self, pack: Pack, address: Address, stride: i64) {
        let bytes = pack.lanes * pack.element.bytes();
        if self.prefetches && stride == 1 && 2 * bytes >= Cache::LINE {
            let ahead = if self.squares.is_some() { SQUARES_AHEAD * Cache::LINE } else { STORED_AHEAD };
            for offset in (ahead..ahead + bytes).step_by(Cache::LINE) {
                self.e.prefetch(address.plus(offset as i64), Cache::First);
            }
        }
        self.store_interleaved(pack, address, stride);
    }

    pub fn store(&mut self, pack: &Pack, base: Address, offset: Expr) {
        match self.locate(base, pack.element, offset) {
            (address, Spread::Strided { lanes, stride }) => {
                let pack = self.e.splat(pack, lanes);
                let test = if stride == 1 { self.streaming_test(&pack, base, offset) } else { None };
                let Some(is_aligned) = test else { return self.store_through_caches(pack, address, stride) };
                let mut branch = self.e.begin_if(is_aligned, Likelihood::Even);
                self.e.stream(&pack, address);
                self.e.begin_else(&mut branch, &Carried::default());
                self.store_through_caches(pack, address, stride);
                self.e.end_if(branch, &Carried::default());
            }
            (address, Spread::Fixed(offsets)) => {
                let pack = self.e.splat(pack, offsets.len());
                self.e.store_each(&pack, &at_offsets(address, pack.element, &offsets));
            }
            (address, Spread::Scattered(offsets)) => {
                let lane_address = |lane| {
                    let offset = self.e.lane_word(&offsets, lane);
                    self.e.element_address(address.base, offset, pack.element.bytes() as i64).plus(address.offset)
                };
                let addresses: Vec<Address> = (0..offsets.lanes).map(lane_address).collect();
                let pack = self.e.splat(pack, offsets.lanes);
                self.e.store_each(&pack, &addresses);
            }
        }
    }
}
