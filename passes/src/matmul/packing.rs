//! Packing: a matrix is cut into panels as wide as the register tile, each of which is then contiguous.
//!
//! Large constants are packed at once, in one copy, and remembered. So programs that share weights share the packed array,
//! and a tied embedding's look-ups can read that too.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlolift_frontend::ElementType::{S8, U8};
use hlolift_frontend::{ArrayType, Body, Builder, Dims, ElementType, Fields, Literal, Op, Term, Terms, from_panels};
use rustc_hash::FxHashMap;

use super::codes::Range;
use super::constants::{layer_of, value_of};
use crate::rewrite::{one, rewrite_control};
use crate::shapes::{cut, rounded_up};
use crate::view::{Layout, View};

/// Smaller constants are left to folding, and may be stored twice.
pub const SMALLEST_REMEMBERED: usize = 32 << 10;
/// A smaller table is read faster with a byte for each entry.
const SMALLEST_NARROWED: usize = 256 << 10;

/// Has an array computed into memory, in its own order.
pub fn stored(x: Term<'_>) -> Term<'_> {
    x.builder.apply(Op::Barrier, &[x])
}

fn in_panels(x: Term<'_>, batch: usize, column: usize, nr: usize) -> Term<'_> {
    let order: Dims = (0..batch).chain([column]).chain(batch..column).chain(column + 1..=x.rank()).collect();
    cut(rounded_up(x, column, nr), column, x.shape()[column].div_ceil(nr)).transpose(&order)
}

/// `[batch..., depth..., columns, rest...]` stored as `[batch..., panel, depth..., nr, rest...]`. `batch` is a rank, and
/// `column` a dimension.
pub fn panels(x: Term<'_>, batch: usize, column: usize, nr: usize) -> Term<'_> {
    stored(in_panels(x, batch, column, nr))
}

/// How `[batch..., depth..., columns]` is packed. `batch` is a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub batch: usize,
    pub nr: usize,
    pub encoding: Option<Encoding>,
}

/// How bytes become codes, along the last dimension of the depth: each is the low bits of `byte + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub fields: Fields,
    pub offset: u8,
    /// The bytes lie in a range that starts here, and has no two with one code.
    pub least: u8,
}

impl Packing {
    /// With a byte for each code.
    fn arranged(self, x: Term<'_>) -> Term<'_> {
        let Some(Encoding { fields, .. }) = self.encoding else {
            return in_panels(x, self.batch, x.rank() - 1, self.nr);
        };
        let (terms, padded) = (x.rank() - 2, rounded_up(x, x.rank() - 2, fields.per_word()));
        let words = cut(cut(padded, terms, padded.shape()[terms] / fields.per_word()), terms + 1, fields.steps());
        let order: Dims = (0..=terms).chain([terms + 3, terms + 2, terms + 1]).collect();
        let panels = in_panels(words.transpose(&order), self.batch, terms + 1, self.nr);
        panels.reshape(&[&panels.shape()[..terms + 3], &[fields.per_word()]].concat())
    }

    fn packed(self, x: Term<'_>) -> Literal {
        let arranged = value_of(self.arranged(x)).expect("it is a constant");
        let Some(Encoding { fields, offset, .. }) = self.encoding else { return arranged };
        fn joined<const PER_BYTE: usize>(bytes: &[u8], offset: u8) -> Vec<u8> {
            let (bits, mask) = (8 / PER_BYTE, u8::MAX >> (8 - 8 / PER_BYTE));
            let code = |(i, byte): (usize, &u8)| (byte.wrapping_add(offset) & mask) << (i * bits);
            bytes.as_chunks::<PER_BYTE>().0.iter().map(|codes| codes.iter().enumerate().map(code).sum()).collect()
        }
        let join = match fields.bits {
            2 => joined::<4>,
            4 => joined::<2>,
            _ => joined::<1>,
        };
        let mut shape = arranged.ty().shape.clone();
        *shape.last_mut().expect("there are words") = fields.word_bytes();
        Literal::new(ArrayType::new(U8, &shape), join(arranged.bytes(), offset))
    }

    /// The array of this shape that was packed.
    fn unpacked<'b>(self, packed: Term<'b>, element: ElementType, shape: &[usize]) -> Term<'b> {
        let panels = self.encoding.map_or(packed, |Encoding { fields, offset, least }| {
            let above = fields.unpack(packed, shape[shape.len() - 2]) - i64::from(offset.wrapping_add(least));
            ((above & ((1 << fields.bits) - 1)) + i64::from(least)).bitcast(element)
        });
        from_panels(panels, self.batch, panels.rank() - 1, shape[shape.len() - 1])
    }
}

/// One way in which a constant is packed.
#[derive(Debug)]
struct Packed {
    element: ElementType,
    layout: Layout,
    packing: Packing,
    literal: Literal,
}

/// The packed forms of large constants, by the fingerprints of those. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct PackedWeights(Arc<Mutex<FxHashMap<u128, Vec<Packed>>>>);

impl PackedWeights {
    fn all(&self) -> MutexGuard<'_, FxHashMap<u128, Vec<Packed>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only a constant can have codes of under 8 bits.
    pub(super) fn pack<'b>(&self, x: Term<'b>, packing: Packing) -> Term<'b> {
        let View { array, layout } = View::of(x);
        if let Some([stack, index]) = layer_of(array) {
            let layers = Layout::strided(&stack.shape()[..1], &[array.count()]).joined(&layout);
            let all = self.pack(layers.read(stack), Packing { batch: packing.batch + 1, ..packing });
            let starts: Terms = [index].into_iter().chain((1..all.rank()).map(|_| index.like(0))).collect();
            return all.dynamic_slice(&starts, &[&[1], &all.shape()[1..]].concat()).reshape(&all.shape()[1..]);
        }
        let is_large = array.ty().bytes() >= SMALLEST_REMEMBERED && layout.is_full();
        let Some(source) = array.literal().filter(|_| is_large) else {
            return stored(match packing.encoding {
                None => packing.arranged(x),
                Some(Encoding { fields: Fields { bits: 8, .. }, offset, .. }) => {
                    packing.arranged(x.bitcast(U8) + i64::from(offset))
                }
                Some(_) => x.builder.constant(packing.packed(x)),
            });
        };
        let (mut all, element) = (self.all(), x.element());
        let forms = all.entry(source.fingerprint()).or_default();
        let known =
            forms.iter().position(|form| (form.element, &form.layout, form.packing) == (element, &layout, packing));
        let position = known.unwrap_or_else(|| {
            forms.push(Packed { element, layout, packing, literal: packing.packed(x) });
            source.release();
            forms.len() - 1
        });
        stored(x.builder.constant(forms[position].literal.clone()))
    }

    /// A constant as a view of its packed form, if it has one.
    fn unpacked<'b>(&self, builder: &'b Builder, literal: &Literal) -> Option<Term<'b>> {
        let (all, ty) = (self.all(), Some(literal.ty()).filter(|ty| ty.bytes() >= SMALLEST_REMEMBERED)?);
        let form = all.get(&literal.fingerprint())?.iter().find(|form| form.element == ty.element)?;
        let packed = stored(builder.constant(form.literal.clone()));
        Some(form.layout.unread(form.packing.unpacked(packed, ty.element, &form.layout.shape()), &ty.shape))
    }

    /// Packs each large table of bytes that fit four bits, if only its rows are looked up.
    pub(super) fn pack_tables(&self, body: &Body) {
        let uses = body.use_counts();
        let mut look_ups = vec![0; uses.len()];
        for instruction in body.instructions() {
            if let Op::Gather { slice_sizes, .. } | Op::DynamicSlice(slice_sizes) = &instruction.op {
                let (table, row) = (instruction.operands[0], slice_sizes.last());
                look_ups[table.index()] +=
                    usize::from(row == body.ty(table).shape.last() && row.is_some_and(|n| n % 8 == 0));
            }
        }
        for instruction in body.instructions() {
            let Op::Constant(table) = &instruction.op else { continue };
            let (ty, value) = (table.ty(), instruction.result().index());
            let suits =
                matches!(ty.element, S8 | U8) && ty.bytes() >= SMALLEST_NARROWED && look_ups[value] == uses[value];
            let range = (suits && !self.all().contains_key(&table.fingerprint())).then(|| Range::of_bytes(table));
            if let Some(Range { low, high }) = range.filter(|range| range.high - range.low < 16) {
                let (fields, least) = (Fields { bits: if high - low < 4 { 2 } else { 4 }, k_group: 1 }, low as u8);
                let packing = Packing { batch: 0, nr: 1, encoding: Some(Encoding { fields, offset: 0, least }) };
                self.pack(Builder::new("").constant(table.clone()).reshape(&[ty.count(), 1]), packing);
            }
        }
    }

    /// Has look-ups read the weights that matmuls have packed, so that a tied embedding is stored once.
    pub(super) fn share_with_look_ups(&self, root: &Body) -> Body {
        if self.all().is_empty() {
            return root.clone();
        }
        rewrite_control(root, |builder, instruction, x| {
            let (Op::Gather { .. } | Op::DynamicSlice(_)) = instruction.op else { return None };
            let table = self.unpacked(builder, &x[0].literal()?)?;
            // Were the result read again and again, fusion would unpack the whole table to save repeating that work.
            one(stored(builder.apply(instruction.op.clone(), &[&[table], &x[1..]].concat())))
        })
    }
}
