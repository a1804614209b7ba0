//! Moves values between lanes. Everything here is a choice of source for each lane, which becomes shuffles.

use cranelift_codegen::ir::{Opcode, Value, types};
use hlolift_frontend::{BinaryOp, ElementType};
use smallvec::{SmallVec, smallvec};

use super::node::NodeKind;
use super::{ANY_LANE, Emitter, Intrinsic, Pack};

/// A register and one of its lanes; no lane if all its lanes are equal.
pub(super) type Source = (Value, Option<usize>);

impl Emitter {
    fn source(&self, pack: &Pack, lane: usize) -> Source {
        assert!(lane < pack.lanes || pack.is_uniform(), "lane {lane} of {}", pack.lanes);
        let per_part = self.lanes_per_part(pack);
        (pack.part(lane / per_part), (!pack.is_uniform()).then_some(lane % per_part))
    }

    /// A uniform pack repeated. A pack that has that many lanes already stays as it is.
    pub fn splat(&mut self, pack: &Pack, lanes: usize) -> Pack {
        if pack.lanes == lanes {
            return pack.clone();
        }
        assert!(pack.is_uniform(), "{} lanes do not spread to {lanes}", pack.lanes);
        Pack {
            element: pack.element,
            lanes,
            parts: smallvec![pack.parts[0]; lanes.div_ceil(self.lanes_per_part(pack))],
        }
    }

    /// One lane, as a uniform pack.
    pub fn lane(&mut self, pack: &Pack, lane: usize) -> Pack {
        self.permute(pack, &[lane])
    }

    /// `count` lanes from `start` on. It costs nothing from a register's first lane, and one shuffle for its upper half.
    pub fn slice(&mut self, pack: &Pack, start: usize, count: usize) -> Pack {
        self.permute(pack, &(start..start + count).collect::<Vec<_>>())
    }

    /// The pack whose lane `i` is lane `indices[i]` of this one.
    pub fn permute(&mut self, pack: &Pack, indices: &[usize]) -> Pack {
        let sources: Vec<Source> = indices.iter().map(|&lane| self.source(pack, lane)).collect();
        self.pack_from(pack.element, &sources)
    }

    /// The lane of a short table, of 32-bit elements, at each s32 index. All must be within it.
    pub fn look_up(&mut self, table: &Pack, indices: &Pack) -> Pack {
        if table.is_uniform() {
            return self.splat(table, indices.lanes);
        }
        if self.picks_lanes() && table.registers() == 1 {
            let (entries, ty) = (table.parts[0], self.type_of(table.parts[0]));
            return self
                .map(table.element, [indices], |e, [index]| e.intrinsic(Intrinsic::PickLanes, ty, &[index, entries]));
        }
        // Each half goes by the low bits of the index alone.
        let half = table.lanes.next_power_of_two() / 2;
        let [low, high] = [(0, half), (half, table.lanes - half)].map(|(start, count)| {
            let part = self.slice(table, start, count);
            self.look_up(&part, indices)
        });
        let is_low = self.formula([indices], |[index]| (index & half as i64).eq(0));
        self.select(&is_low, &low, &high)
    }

    /// Combines a power of two of lanes, within one register, by a commutative operation. Each lane meets its
    /// counterpart in each round, so that all end with the total.
    pub fn fold_lanes(&mut self, op: BinaryOp, pack: &Pack) -> Pack {
        let total = (0..pack.lanes.ilog2()).rev().fold(pack.clone(), |sums, round| {
            let counterparts =
                self.permute(&sums, &(0..pack.lanes).map(|lane| lane ^ (1 << round)).collect::<Vec<_>>());
            self.binary(op, &sums, &counterparts)
        });
        if total.lanes == self.lanes_per_part(&total) { Pack { lanes: 1, ..total } } else { self.lane(&total, 0) }
    }

    /// The lanes of all the packs in order, one lane from each uniform pack.
    pub fn concat(&mut self, packs: &[Pack]) -> Pack {
        let places = packs.iter().flat_map(|pack| (0..pack.lanes).map(move |lane| (pack, lane)));
        self.collect(&places.collect::<Vec<_>>())
    }

    /// A pack of these lanes of other packs.
    pub fn collect(&mut self, places: &[(&Pack, usize)]) -> Pack {
        let (element, bits) = (places[0].0.element, self.common_lane_bits(places.iter().map(|place| place.0)));
        let source = |&(pack, lane): &(&Pack, usize)| {
            assert_eq!(pack.element, element, "the sources of a pack");
            if element != ElementType::Pred {
                return self.source(pack, lane);
            }
            let mask = self.with_lane_bits(pack, bits);
            self.source(&mask, lane)
        };
        let sources: Vec<Source> = places.iter().map(source).collect();
        self.pack_from(element, &sources)
    }

    /// A pack with one lane from each uniform pack.
    pub fn from_lanes(&mut self, lanes: &[Pack]) -> Pack {
        assert!(lanes.iter().all(Pack::is_uniform), "each lane is a uniform pack");
        self.concat(lanes)
    }

    /// The columns of a matrix of any size whose rows are the packs. It is cheapest in whole squares of registers.
    pub fn transpose(&mut self, rows: &[Pack]) -> Vec<Pack> {
        let (element, columns) = (rows[0].element, rows[0].lanes);
        assert!(rows.iter().all(|row| (row.element, row.lanes) == (element, columns)), "the rows of a matrix");
        let bits = self.common_lane_bits(rows.iter());
        let rows: Vec<Pack> = rows.iter().map(|row| self.with_lane_bits(row, bits)).collect();
        if rows.len() <= 2 || columns == 1 {
            let column = |column| {
                let sources: Vec<Source> = rows.iter().map(|row| self.source(row, column)).collect();
                self.pack_from(element, &sources)
            };
            return (0..columns).map(column).collect();
        }
        let side = self.lanes_per_part(&rows[0]);
        let mut result = vec![Pack { element, lanes: rows.len(), parts: SmallVec::new() }; columns];
        for band in rows.chunks(side) {
            for (part, columns) in result.chunks_mut(side).enumerate() {
                let square =
                    self.transpose_square((0..side).map(|row| band.get(row).map(|row| row.parts[part])).collect());
                for (column, register) in columns.iter_mut().zip(square) {
                    column.parts.push(register.expect("every column has the first row"));
                }
            }
        }
        result
    }

    /// Transposes within 128-bit blocks and then the blocks themselves, in `log2(side)` rounds of two-source shuffles.
    /// A missing row may become anything.
    fn transpose_square(&mut self, mut rows: Vec<Option<Value>>) -> Vec<Option<Value>> {
        let side = rows.len();
        let block = if side == 1 { 1 } else { 128 / self.type_of(rows[0].expect("a first row")).lane_bits() as usize };
        // Which column's values each register holds at its low end.
        let mut columns = vec![0; side];
        for round in 0..side.ilog2() {
            let distance = 1 << round;
            let step = if distance < block { block / 2 / distance } else { distance };
            let source = |lane: usize, which: usize| {
                if distance < block {
                    // Interleave runs of `distance` lanes from the low, or the high, halves of each block.
                    let (run, within) = (lane % block / distance, lane % distance);
                    run % 2 * side + lane / block * block + which * block / 2 + run / 2 * distance + within
                } else {
                    // Take the even, or the odd, blocks of both.
                    (lane / block * 2 + which) * block + lane % block
                }
            };
            for first in (0..side).filter(|row| row & distance == 0) {
                let pair = (rows[first], rows[first + distance]);
                for (which, row) in [first, first + distance].into_iter().enumerate() {
                    let lanes = (0..side).map(|lane| source(lane, which));
                    let pattern: Vec<_> = lanes.map(|lane| (lane < side || pair.1.is_some()).then_some(lane)).collect();
                    rows[row] = pair.0.map(|a| self.shuffle(a, pair.1.unwrap_or(a), &pattern));
                    columns[row] += which * step;
                }
            }
        }
        let mut ordered = vec![None; side];
        columns.into_iter().zip(rows).for_each(|(column, register)| ordered[column] = register);
        ordered
    }

    pub(super) fn pack_from(&mut self, element: ElementType, sources: &[Source]) -> Pack {
        let per_part = self.type_of(sources[0].0).lane_count() as usize;
        let parts = match *sources {
            [only] => smallvec![self.pick(&vec![only; per_part])],
            _ => sources.chunks(per_part).map(|sources| self.pick(sources)).collect(),
        };
        Pack { element, lanes: sources.len(), parts }
    }

    /// A register whose first lanes come from these sources.
    pub(super) fn pick(&mut self, sources: &[Source]) -> Value {
        let mut registers: SmallVec<[Value; 4]> = SmallVec::new();
        for &(register, _) in sources {
            if !registers.contains(&register) {
                registers.push(register);
            }
        }
        if registers.len() > 2 && self.is_wide() && self.type_of(registers[0]).lane_bits() < 32 {
            return self.pick_densely(sources);
        }
        self.pick_among(&registers, sources)
    }

    /// Puts in place the lanes that come from these registers.
    fn pick_among(&mut self, registers: &[Value], sources: &[Source]) -> Value {
        let count = self.type_of(registers[0]).lane_count() as usize;
        let (first, second) = registers.split_at(registers.len().div_ceil(2));
        // More than two registers are placed in two groups, which are then blended.
        let (a, b, placed) = match registers {
            [a] => (*a, *a, false),
            [a, b] => (*a, *b, false),
            _ => (self.pick_among(first, sources), self.pick_among(second, sources), true),
        };
        let pattern = (0..count).map(|position| {
            let &(register, lane) = sources.get(position).filter(|source| registers.contains(&source.0))?;
            Some(lane.filter(|_| !placed).unwrap_or(position) + if first.contains(&register) { 0 } else { count })
        });
        self.shuffle(a, b, &pattern.collect::<Vec<_>>())
    }

    /// Picks each lane from the lanes of `a` followed by those of `b`; a lane without an index may become anything.
    pub(super) fn shuffle(&mut self, a: Value, b: Value, pattern: &[Option<usize>]) -> Value {
        let (ty, count) = (self.type_of(a), pattern.len());
        let uses_a = pattern.iter().flatten().any(|&index| index < count);
        let uses_b = pattern.iter().flatten().any(|&index| index >= count);
        if uses_b && (!uses_a || a == b) {
            let pattern: Vec<_> = pattern.iter().map(|index| index.map(|index| index % count)).collect();
            return self.shuffle(b, b, &pattern);
        }
        let b = if uses_b { b } else { a };
        if pattern.iter().enumerate().all(|(lane, index)| index.is_none_or(|index| index == lane)) {
            return a;
        }
        if self.is_constant(a) && self.is_constant(b) {
            let lane =
                |index: usize| self.lane_bits(if index < count { a } else { b }, index % count).expect("a constant");
            let filler = pattern.iter().flatten().next().copied().unwrap_or(0);
            let lanes: Vec<u64> = pattern.iter().map(|index| lane(index.unwrap_or(filler))).collect();
            return self.lanes_constant(ty, |lane| lanes[lane]);
        }
        if ty.lane_bits() < 32 {
            return self.shuffle_densely(a, b, pattern);
        }

        let granules = ty.lane_bits() as usize / 32;
        let mut picks = [ANY_LANE; 16];
        for (position, pick) in picks.iter_mut().enumerate().take(count * granules) {
            *pick =
                pattern[position / granules].map_or(ANY_LANE, |index| (index * granules + position % granules) as u8);
        }
        if self.is_wide() {
            return self.intrinsic(Intrinsic::Shuffle(picks), ty, &[a, b]);
        }
        // Repeating a neighbour in the free lanes keeps the pattern among those that take one instruction.
        let pick = |position: usize| {
            [0, 2, 1, 3].map(|flip| picks[position ^ flip]).into_iter().find(|&pick| pick != ANY_LANE)
        };
        let bytes = std::array::from_fn(|byte| pick(byte / 4).expect("a lane is picked") * 4 + byte as u8 % 4);
        let (a, b) = (self.cast(types::I8X16, a), self.cast(types::I8X16, b));
        let shuffled = self.pure(NodeKind::ShuffleBytes(bytes), types::I8X16, &[a, b]);
        self.cast(ty, shuffled)
    }

    /// A register with this lane at its low end. The lane's 128-bit block moves first, a step that its neighbours share.
    pub(super) fn move_to_front(&mut self, mut register: Value, lane: usize) -> Value {
        let block = 128 / self.type_of(register).lane_bits() as usize;
        for (first, count) in [(lane / block * block, block), (lane % block, 1)] {
            let sources: Vec<Source> = (first..first + count).map(|lane| (register, Some(lane))).collect();
            register = self.pick(&sources);
        }
        register
    }

    /// One lane as a scalar. A wide register's lanes must be integers.
    pub(super) fn extract(&mut self, register: Value, lane: usize) -> Value {
        let ty = self.type_of(register);
        if let Some(bits) = self.lane_bits(register, lane) {
            return self.filled(ty.lane_type(), bits);
        }
        match self.definition(register) {
            _ if !ty.is_vector() => register,
            Some((NodeKind::Plain(Opcode::Splat), &[scalar])) => scalar,
            _ if self.is_wide() => {
                let front = self.move_to_front(register, lane);
                self.pure(NodeKind::ExtractLane(0), ty, &[front])
            }
            _ => self.pure(NodeKind::ExtractLane(lane as u8), ty, &[register]),
        }
    }

    pub(super) fn splat_scalar(&mut self, scalar: Value) -> Value {
        if self.bits == 0 { scalar } else { self.op_to(Opcode::Splat, self.register_of(self.type_of(scalar)), scalar) }
    }

    /// A register whose first lanes are these scalars. For a wide register they must be integers.
    pub(super) fn assemble(&mut self, scalars: &[Value]) -> Value {
        if self.is_wide() {
            let sources: Vec<Source> = scalars.iter().map(|&scalar| (self.splat_scalar(scalar), None)).collect();
            return self.pick(&sources);
        }
        let first = self.splat_scalar(scalars[0]);
        let ty = self.type_of(first);
        let rest = scalars.iter().enumerate().skip(1);
        rest.fold(first, |register, (lane, &scalar)| {
            self.pure(NodeKind::InsertLane(lane as u8), ty, &[register, scalar])
        })
    }
}
