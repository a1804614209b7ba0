//! The matmul's microkernel: the sums of one register tile over the whole depth.
//!
//! The operands are read through their index maps, so one microkernel serves any transposition, packed panels, narrow
//! storage and a convolution's windows.

use hlolift_frontend::ElementType::{self, S8, S32, U16};
use hlolift_frontend::{BinaryOp, Format, Matmul, MatmulShape, Origin, Value};
use hlolift_passes::machine::LINE;

use super::elements::Elements;
use super::loops::walk;
use super::memory::Source;
use crate::emit::{Access, Address, Cache, Pack, Word};
use crate::index::{Edges, Expr, Index, choices};
use crate::schedule::{Depth, Microkernel, Nest, PanelPrefetch};

pub struct Product<'p> {
    pub matmul: &'p Matmul,
    pub shape: &'p MatmulShape,
    pub operands: &'p [Value],
    /// Where the task has decoded its panel of quantised weights, if it has.
    pub decoded: Option<Address>,
}

/// Where one tile lies.
pub struct Tile {
    pub batch: Index,
    pub rows: Vec<Index>,
    pub panel: Expr,
    /// Its number among the tiles that read this panel in a row.
    pub turn: Word,
}

/// An element in memory.
pub struct Located {
    pub base: Address,
    pub access: Access,
    pub element: ElementType,
    pub offset: Expr,
}

/// Follows a view of a parameter to its memory.
pub fn locate(x: &mut Elements, mut value: Value, mut index: Index) -> Located {
    let parameter = loop {
        let instruction = match x.function.origin(value) {
            Origin::Parameter(i) => break i,
            Origin::Instruction(position) => &x.function.instructions()[position],
        };
        let choice =
            choices(&mut x.algebra, x.function, instruction, &index, Edges::Clamped).and_then(|mut all| all.pop());
        (value, index) = choice.map(|choice| (choice.value, choice.index)).expect("a packed operand is a view");
    };
    let (base, access) = match x.sources[parameter] {
        Source::Memory(base, access) => (base, access),
        Source::Held(_, Some(base)) => (base, Access::Ordered),
        Source::Held(_, None) | Source::Registers(_) => unreachable!("a kernel's operands are in memory"),
    };
    Located {
        base,
        access,
        element: x.function.ty(value).element,
        offset: x.algebra.offset(&index, &x.strides[parameter]),
    }
}

/// Adds up the interleaved sums of each row.
pub fn joined_chains(x: &mut Elements, mut sums: Vec<Pack>, rows: usize) -> Vec<Pack> {
    while sums.len() > rows {
        let upper = sums.split_off(sums.len() / 2);
        sums.iter_mut().zip(&upper).for_each(|(sum, other)| *sum = x.e.binary(BinaryOp::Add, sum, other));
    }
    sums
}

impl Product<'_> {
    /// The left operand at one step of the sum.
    pub fn left(&self, x: &mut Elements, batch: &[Expr], depth: &[Expr], row: &[Expr]) -> Pack {
        let index = self.lhs_index(x, batch, depth, row);
        self.factor(x, self.operands[0], index)
    }

    /// `depth` leaves out the `k_group`.
    fn lhs_index(&self, x: &mut Elements, batch: &[Expr], depth: &[Expr], row: &[Expr]) -> Index {
        let side = &self.matmul.lhs;
        let mut index: Index = smallvec::smallvec![x.algebra.constant(0); x.function.ty(self.operands[0]).rank()];
        for (dimensions, part) in [(&side.batch, batch), (&side.contracting, depth), (&side.free(index.len()), row)] {
            dimensions.iter().zip(part).for_each(|(&d, &i)| index[d] = i);
        }
        index
    }

    /// `column` counts within the tile.
    fn rhs_index(&self, x: &mut Elements, tile: &Tile, depth: &[Expr], column: Expr) -> Index {
        let whole = x.algebra.linear(0, [(tile.panel, self.matmul.tile.nr as i64), (column, 1)]);
        match self.matmul.rhs {
            Format::Strided => [&tile.batch[..], depth, &[whole]].concat(),
            Format::Columns => [&tile.batch[..], &[whole], depth].concat(),
            Format::Panels { k_group: 1, .. } => [&tile.batch[..], &[tile.panel], depth, &[column]].concat(),
            Format::Panels { .. } => [&tile.batch[..], &[tile.panel], depth, &[column, x.algebra.constant(0)]].concat(),
            Format::Quantised(_) => unreachable!("codes are read a word at a time"),
        }
        .into()
    }

    /// An operand's elements in the type of the sums, or its groups, each in a lane of 32 bits.
    fn factor(&self, x: &mut Elements, operand: Value, index: Index) -> Pack {
        let k_group = self.matmul.rhs.k_group();
        if k_group == 1 {
            let stored = x.value(operand, &index);
            return x.e.convert(&stored, self.matmul.element);
        }
        let Located { base, access, element, offset } = locate(x, operand, index);
        let (offset, within) = x.algebra.divide(offset, k_group as i64);
        assert_eq!(within, x.algebra.constant(0), "groups are contiguous");
        if k_group * element.bytes() == S32.bytes() {
            return x.load(base, S32, offset, access);
        }
        let pairs = x.load(base, U16, offset, access);
        x.e.widen_pairs(&pairs, element == S8)
    }

    fn multiply_add(&self, x: &mut Elements, left: &Pack, right: &Pack, sum: &Pack) -> Pack {
        match self.matmul.rhs.k_group() {
            1 => x.e.multiply_add(left, right, sum),
            // The instruction for bytes takes any unsigned ones first.
            k_group if x.function.ty(self.operands[0]).element == S8 => x.e.add_products(k_group, [right, left], sum),
            k_group => x.e.add_products(k_group, [left, right], sum),
        }
    }

    /// A pack of columns for each row.
    pub fn sums(&self, x: &mut Elements, microkernel: &Microkernel, tile: &Tile) -> Vec<Pack> {
        match &microkernel.depth {
            Depth::Plain(nest) if self.matmul.rhs == Format::Columns => self.along_depth(x, microkernel, nest, tile),
            Depth::Plain(nest) => self.along_columns(x, microkernel, nest, tile),
            Depth::Groups(loops) => self.by_groups(x, microkernel, loops, tile),
        }
    }

    fn along_columns(&self, x: &mut Elements, microkernel: &Microkernel, nest: &Nest, tile: &Tile) -> Vec<Pack> {
        let (rows, zero) = (tile.rows.len(), x.e.constant(self.matmul.element, 0));
        let mut sums = vec![x.e.splat(&zero, microkernel.tile.nr); rows * microkernel.chains];
        let distances = microkernel.prefetch.map_or(Vec::new(), |PanelPrefetch { distance, lines, turns }| {
            let turn = x.e.rem(tile.turn, turns as i64);
            let first = x.e.mul_constant(turn, (lines * LINE) as i64);
            (0..lines).map(|line| x.e.add_constant(first, (distance + line * LINE) as i64)).collect()
        });
        walk(x, nest, None, &mut sums, &mut |x, point, sums| {
            let depth = x.algebra.index_at(point.position, &self.shape.depth);
            if point.copy == 0 {
                self.prefetch(x, tile, &depth, &distances);
            }
            let lane = x.algebra.lane(microkernel.tile.nr);
            let right = if let Some(panel) = self.decoded {
                let offset = x.algebra.linear(0, [(point.position, self.matmul.tile.nr as i64), (lane, 1)]);
                x.load(panel, self.matmul.element, offset, Access::Ordered)
            } else {
                let index = self.rhs_index(x, tile, &depth, lane);
                self.factor(x, self.operands[1], index)
            };
            for (sum, row) in sums[point.copy % microkernel.chains * rows..].iter_mut().zip(&tile.rows) {
                let left = self.left(x, &tile.batch, &depth, row);
                *sum = self.multiply_add(x, &left, &right, sum);
            }
        });
        joined_chains(x, sums, rows)
    }

    /// Asks for the lines at these distances from a row of the panel.
    fn prefetch(&self, x: &mut Elements, tile: &Tile, depth: &[Expr], distances: &[Word]) {
        for &distance in distances {
            let first = x.algebra.constant(0);
            let index = self.rhs_index(x, tile, depth, first);
            let Located { base, element, offset, .. } = locate(x, self.operands[1], index);
            let row = x.address(base, element, offset);
            let further = x.e.add(row.base, distance);
            x.e.prefetch(Address::from(further).plus(row.offset), Cache::L2);
        }
    }

    /// With a vector of partial sums for each element of the tile.
    fn along_depth(&self, x: &mut Elements, microkernel: &Microkernel, nest: &Nest, tile: &Tile) -> Vec<Pack> {
        let (element, columns) = (self.matmul.element, microkernel.tile.nr);
        let (lanes, zero) = (x.e.lanes_per_register(element), x.e.constant(element, 0));
        let mut sums = vec![x.e.splat(&zero, lanes); tile.rows.len() * columns];
        walk(x, nest, None, &mut sums, &mut |x, point, sums| {
            let depth = x.algebra.index_at(point.position, &self.shape.depth);
            for (sums, row) in sums.chunks_mut(columns).zip(&tile.rows) {
                let left = self.left(x, &tile.batch, &depth, row);
                for (column, sum) in sums.iter_mut().enumerate() {
                    let column = x.algebra.constant(column as i64);
                    let index = self.rhs_index(x, tile, &depth, column);
                    let right = self.factor(x, self.operands[1], index);
                    *sum = x.e.multiply_add(&left, &right, sum);
                }
            }
        });
        let totals: Vec<Pack> = sums.iter().map(|sum| x.e.fold_lanes(BinaryOp::Add, sum)).collect();
        totals.chunks(columns).map(|row| x.e.concat(row)).collect()
    }
}
