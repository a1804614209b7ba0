//! A matmul's quantised right operand: codes of a few bits, and what turns them into weights.
//!
//! The sum runs over `[groups, terms]`. Each group is summed apart, scaled, and added to the total:
//!
//! ```text
//! result[m, n] = sum over g of (sum over t of lhs[m, g, t] * weight[g, t, n]) * column_scale[g, n] * row_scale[m, g]
//! ```

use std::fmt;

use super::ElementType::{F32, S8, S16, S32, U8};
use super::matmul::from_panels;
use super::shape::require;
use super::{ArrayType, BinaryOp, Body, Dims, DotSide, Literal, Matmul, MatmulShape, ShapeError, Term, Terms};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantised {
    pub columns: usize,
    pub fields: Fields,
    /// With a `k_group`, there is none: the codes are the weights, less the least that they can be.
    pub decoding: Option<Decoding>,
    /// Whether such codes of 8 bits are 128 less again, and signed.
    pub has_signed_bytes: bool,
    pub has_row_scale: bool,
    pub has_column_scale: bool,
}

/// How the codes of one column's neighbouring terms lie in the bytes that a lane loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fields {
    /// 2, 4 or 8.
    pub bits: usize,
    /// The terms that one instruction multiplies and adds up. A shift and a mask leave each in its own part of the lane.
    pub k_group: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decoding {
    pub code: Code,
    /// From what a code stands for and its group's parameters, such as a zero point, to the weight in f32.
    pub weight: Body,
}

/// What a code stands for: an s32, or an entry of a code book of f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    Signed,
    Unsigned,
    Book(Literal),
}

/// A quantised matmul's operands, in their order.
pub struct QuantisedOperands<'x, T> {
    pub lhs: T,
    /// `[batch..., panel, group, word, nr, byte]`.
    pub codes: T,
    /// Each `[batch..., panel, group, nr]`, as is the column scale.
    pub parameters: &'x [T],
    /// For integers, what each group's sum starts from. It is `[batch..., rows..., group]`, as is the row scale.
    pub offsets: Option<T>,
    pub row_scale: Option<T>,
    pub column_scale: Option<T>,
}

impl Fields {
    /// The bytes in a word. A whole byte for a float is widened as it is loaded.
    pub fn word_bytes(self) -> usize {
        if (self.bits, self.k_group) == (8, 1) { 1 } else { 4 }
    }

    pub fn per_word(self) -> usize {
        8 * self.word_bytes() / self.bits
    }

    /// The steps of the sum that one word serves.
    pub fn steps(self) -> usize {
        self.per_word() / self.k_group
    }

    /// From `[outer..., word, nr, byte]` to a u8 for each code, as `[outer..., terms, nr]`.
    pub fn unpack(self, words: Term<'_>, terms: usize) -> Term<'_> {
        let (shape, outer) = (words.shape(), words.rank() - 3);
        let (spread, nr) = ([&shape[..], &[8 / self.bits]].concat(), shape[outer + 1]);
        let shifts = (words.builder.iota(S32, &spread, shape.len()) * self.bits as i64).convert(U8);
        let codes = (words.broadcast(&spread, &(0..shape.len()).collect::<Dims>()) >> shifts) & ((1 << self.bits) - 1);
        let order: Dims = (0..=outer).chain([outer + 3, outer + 2, outer + 1]).collect();
        let ordered = codes.reshape(&[&shape[..outer + 2], &[self.k_group, self.steps()]].concat()).transpose(&order);
        let padded = ordered.reshape(&[&shape[..outer], &[shape[outer] * self.per_word(), nr]].concat());
        padded.slice_along(outer, 0..terms, 1)
    }
}

impl Quantised {
    fn parameter_count(&self) -> usize {
        self.decoding.as_ref().map_or(0, |decoding| decoding.weight.parameters().len() - 1)
    }

    fn optional_operands(&self) -> [bool; 3] {
        [self.decoding.is_none(), self.has_row_scale, self.has_column_scale]
    }

    pub(super) fn operand_count(&self) -> usize {
        2 + self.parameter_count() + self.optional_operands().iter().filter(|&&has| has).count()
    }

    pub fn operands<'x, T: Copy>(&self, all: &'x [T]) -> QuantisedOperands<'x, T> {
        let (parameters, rest) = all[2..].split_at(self.parameter_count());
        let mut rest = rest.iter().copied();
        let [offsets, row_scale, column_scale] = self.optional_operands().map(|has| has.then(|| rest.next())?);
        QuantisedOperands { lhs: all[0], codes: all[1], parameters, offsets, row_scale, column_scale }
    }

    /// The shape of the codes, if the other operands suit.
    pub(super) fn check(&self, matmul: &Matmul, types: &[&ArrayType]) -> Result<Vec<usize>, ShapeError> {
        let (x, nr) = (self.operands(types), matmul.tile.nr);
        let MatmulShape { batch, rows, columns, depth } = matmul.shape(x.lhs, x.codes);
        require!(depth.len() == 2, "the sum of {matmul} is not in groups");
        let outer = [&batch[..], &[columns.div_ceil(nr), depth[0]]].concat();
        let mut by_columns = x.parameters.iter().chain(&x.column_scale);
        require!(by_columns.all(|ty| ty.shape[..] == [&outer[..], &[nr]].concat()), "a parameter is not in panels");
        let mut by_rows = x.offsets.iter().chain(&x.row_scale);
        require!(by_rows.all(|ty| ty.shape[..] == [&batch[..], &rows, &depth[..1]].concat()), "a scale is not by rows");
        let is_scaled = self.has_row_scale || self.has_column_scale;
        let has_kernel = match (&self.decoding, self.fields.k_group, x.lhs.element, matmul.element) {
            (Some(_), 1, F32, F32) | (None, 2, S16, F32) | (None, 4, S8, F32) => true,
            (None, 2, S16, S32) | (None, 4, S8, S32) => !is_scaled,
            _ => false,
        };
        require!(has_kernel && x.codes.element == U8, "no kernel multiplies {} as {matmul} says", x.lhs);
        Ok([&outer[..], &[depth[1].div_ceil(self.fields.steps()), nr, self.fields.word_bytes()]].concat())
    }

    pub(super) fn as_dot<'b>(&self, matmul: &Matmul, all: &[Term<'b>]) -> Term<'b> {
        let x = self.operands(all);
        let MatmulShape { batch, rows, columns, depth } = matmul.shape(&x.lhs.ty(), &x.codes.ty());
        let (group, terms) = (batch.len(), depth[1] * self.fields.k_group);
        let in_rows = |panels: Term<'b>| from_panels(panels, group, panels.rank() - 1, columns);
        // `[batch..., group, rows..., columns]` is the shape of the groups' sums.
        let with_columns = |rank: usize| (0..=group).chain([rank - 1]).collect::<Dims>();
        let with_rows: Dims = (0..group).chain(group + 1..=group + rows.len()).chain([group]).collect();

        let codes = in_rows(self.fields.unpack(x.codes, terms));
        let mut weights = if self.has_signed_bytes { codes.bitcast(S8) } else { codes }.convert(S32);
        if let Some(Decoding { code, weight }) = &self.decoding {
            let (shape, spare) = (weights.shape(), 32 - self.fields.bits as i64);
            let value = match code {
                Code::Signed => (weights << spare).shift_right_arithmetic(spare),
                Code::Unsigned => weights,
                Code::Book(book) => (0..book.ty().count()).fold(weights.convert(F32), |others, i| {
                    weights.equals(i as i64).select(weights.builder.scalar_bits(F32, book.bits(i)), others)
                }),
            };
            let spread = |&parameter: &Term<'b>| in_rows(parameter).broadcast(&shape, &with_columns(shape.len()));
            weights = weight.map(&[value].into_iter().chain(x.parameters.iter().map(spread)).collect::<Terms>())[0];
        }
        let order: Dims =
            [&matmul.lhs.batch[..], &matmul.lhs.free(x.lhs.rank()), &matmul.lhs.contracting].concat().into();
        let lhs = x.lhs.transpose(&order).reshape(&[&batch[..], &rows, &[depth[0], terms]].concat());
        let lhs_batch: Dims = (0..group).chain([lhs.rank() - 2]).collect();
        let (lhs_side, rhs_side) =
            (DotSide::new(&lhs_batch, &[lhs.rank() - 1]), DotSide::new(&(0..=group).collect::<Dims>(), &[group + 1]));
        let sums = lhs.convert(weights.element()).dot(lhs_side, weights, rhs_side);
        let shape = sums.shape();
        let by_rows = |array: Term<'b>| array.broadcast(&shape, &with_rows);
        let by_columns = |array: Term<'b>| in_rows(array).broadcast(&shape, &with_columns(shape.len()));
        let sums = x.offsets.map_or(sums, |offsets| sums + by_rows(offsets)).convert(matmul.element);
        let scales = x.column_scale.map(by_columns).into_iter().chain(x.row_scale.map(by_rows));
        scales.fold(sums, |sums, scale| sums * scale.convert(F32)).reduce(BinaryOp::Add, &[group])
    }
}

impl fmt::Display for Quantised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rhs quantised to {} bits", self.fields.bits)?;
        match &self.decoding {
            Some(Decoding { code: Code::Book(_), .. }) => write!(f, " with a code book"),
            Some(_) => Ok(()),
            None => write!(f, ", K in groups of {}", self.fields.k_group),
        }
    }
}
