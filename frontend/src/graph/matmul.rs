//! The typed matmul (GEMM): a dot with all that its microkernel must know.
//!
//! The result is `[batch..., rows..., columns]`. The left operand has any order of dimensions, and is read an element at
//! a time. The right one has the order of its [`Format`], and is read in vectors. Both are converted to the result's type.

use std::fmt;

use super::shape::require;
use super::{ArrayType, Dims, DotSide, ElementType, Quantised, ShapeError, Term, pick};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    pub lhs: DotSide,
    pub rhs: Format,
    pub element: ElementType,
    pub tile: RegisterTile,
    /// With split-K, the number of parts of the sum. They are the last batch dimension, and a reduction follows.
    pub split_k: usize,
}

/// The block of the result that the microkernel keeps in registers: `mr` rows by `nr` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterTile {
    pub mr: usize,
    pub nr: usize,
}

/// How the right operand is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// `[batch..., depth..., columns]`, as any view of an array. Vectors run along the columns.
    Strided,
    /// `[batch..., columns, depth...]`, in memory. Vectors run along the depth, as there are too few columns to fill one.
    Columns,
    /// `[batch..., panel, depth..., nr]`, in memory, with zeros after the last of these `columns`.
    ///
    /// A `k_group` of 2 or 4 is one more, last dimension: neighbouring terms of narrow integers, which one instruction
    /// multiplies and adds up. It is the left operand's last contracting dimension too, and contiguous there.
    Panels { columns: usize, k_group: usize },
    /// Panels of codes. Further operands have their scales.
    Quantised(Quantised),
}

/// The sizes of a matmul's groups of dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MatmulShape {
    pub batch: Dims,
    pub rows: Dims,
    pub columns: usize,
    /// Without the `k_group`.
    pub depth: Dims,
}

impl Format {
    /// The terms that one step of the sum takes.
    pub fn k_group(&self) -> usize {
        match self {
            Self::Panels { k_group, .. } => *k_group,
            Self::Quantised(quantised) => quantised.fields.k_group,
            Self::Strided | Self::Columns => 1,
        }
    }

    pub fn quantised(&self) -> Option<&Quantised> {
        if let Self::Quantised(quantised) = self { Some(quantised) } else { None }
    }
}

/// Undoes packing: `[batch..., panel, depth...]`, with the columns of a panel along `lane`, as `[batch..., depth..., columns]`.
pub fn from_panels(panels: Term<'_>, batch: usize, lane: usize, columns: usize) -> Term<'_> {
    let (depth, last) = ((batch + 1..panels.rank()).filter(|&d| d != lane), panels.rank() - 2);
    let panels_last = panels.transpose(&(0..batch).chain(depth).chain([batch, lane]).collect::<Dims>());
    let shape = panels_last.shape();
    panels_last.reshape(&[&shape[..last], &[shape[last] * shape[last + 1]]].concat()).slice_along(last, 0..columns, 1)
}

impl Matmul {
    /// For operands that suit it.
    pub fn shape(&self, lhs: &ArrayType, rhs: &ArrayType) -> MatmulShape {
        let (batch, mut depth) = (pick(&lhs.shape, &self.lhs.batch), pick(&lhs.shape, &self.lhs.contracting));
        depth.truncate(depth.len() - usize::from(self.rhs.k_group() > 1));
        let columns = match self.rhs {
            Format::Strided => rhs.shape[rhs.rank() - 1],
            Format::Columns => rhs.shape[batch.len()],
            Format::Panels { columns, .. } | Format::Quantised(Quantised { columns, .. }) => columns,
        };
        MatmulShape { batch, rows: pick(&lhs.shape, &self.lhs.free(lhs.rank())), columns, depth }
    }

    pub(super) fn result_type(&self, types: &[&ArrayType]) -> Result<ArrayType, ShapeError> {
        use ElementType::{S8, S16, S32, U8};
        let count = self.rhs.quantised().map_or(2, Quantised::operand_count);
        require!(types.len() == count, "there are {} operands, but must be {count}", types.len());
        let (lhs, rhs) = (types[0], types[1]);
        let (MatmulShape { batch, rows, columns, depth }, nr) = (self.shape(lhs, rhs), self.tile.nr);
        let group = pick(&lhs.shape, &self.lhs.contracting[depth.len()..]);
        let stored = match &self.rhs {
            Format::Quantised(quantised) => quantised.check(self, types)?,
            Format::Strided => [&batch[..], &depth, &[columns]].concat(),
            Format::Columns => [&batch[..], &[columns], &depth].concat(),
            Format::Panels { .. } => [&batch[..], &[columns.div_ceil(nr)], &depth, &[nr], &group].concat(),
        };
        require!(rhs.shape[..] == stored, "{rhs} is not stored as {self} says");
        require!(self.tile.mr > 0 && (1..=columns).contains(&nr), "the tile of {self} does not suit {columns} columns");
        require!(self.split_k == 1 || batch.last() == Some(&self.split_k), "{lhs} is not split as {self} says");
        let has_instruction = match (self.rhs.k_group(), &group[..], lhs.element, rhs.element) {
            (1, ..) => true,
            (k_group, group, ..) if self.rhs.quantised().is_some() => group == [k_group],
            (2, [2], S16, S16 | S8 | U8) | (4, [4], U8, S8) | (4, [4], S8, S8 | U8) => self.element == S32,
            _ => false,
        };
        require!(has_instruction, "no instruction sums groups of {lhs} and {rhs}");
        Ok(ArrayType::new(self.element, &[&batch[..], &rows, &[columns]].concat()))
    }

    pub(super) fn as_dot<'b>(&self, x: &[Term<'b>]) -> Term<'b> {
        let (lhs, rhs) = (x[0], x[1]);
        let (batch, summed) = (self.lhs.batch.len(), self.lhs.contracting.len());
        let last = batch + summed;
        let rows = match self.rhs {
            Format::Strided => rhs,
            Format::Columns => rhs.transpose(&(0..batch).chain(batch + 1..=last).chain([batch]).collect::<Dims>()),
            Format::Panels { columns, k_group } => from_panels(rhs, batch, last + usize::from(k_group == 1), columns),
            Format::Quantised(ref quantised) => return quantised.as_dot(self, x),
        };
        let side = DotSide { batch: (0..batch).collect(), contracting: (batch..last).collect() };
        lhs.convert(self.element).dot(self.lhs.clone(), rows.convert(self.element), side)
    }
}

impl fmt::Display for RegisterTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.mr, self.nr)
    }
}

impl fmt::Display for Matmul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} tile, ", self.tile, self.element)?;
        match &self.rhs {
            Format::Quantised(quantised) => write!(f, "{quantised}")?,
            Format::Strided => write!(f, "rhs read in place")?,
            Format::Columns => write!(f, "rhs packed by columns, vectors along K")?,
            Format::Panels { k_group: 1, .. } => write!(f, "rhs packed in panels")?,
            Format::Panels { k_group, .. } => write!(f, "rhs packed in panels, K in groups of {k_group}")?,
        }
        if self.split_k > 1 { write!(f, ", split-K in {} parts", self.split_k) } else { Ok(()) }
    }
}
