//! A queue of arrays for a program's infeeds and receives.

use hlolift_frontend::element_type_named;

use super::Entry;
use crate::{Array, ArrayType, Arrays, Buffer, Error, Result};

#[derive(Default)]
pub(crate) struct Feed {
    entries: Vec<Entry>,
    /// How many have been taken.
    taken: usize,
    /// The arrays whose rows are being handed out, and the next row.
    stacks: Vec<Array>,
    row: usize,
}

fn type_of(buffer: &Buffer) -> Result<ArrayType> {
    let element = element_type_named(buffer.element());
    let element = element.ok_or_else(|| Error::invalid(format!("`{}` is no element type", buffer.element())))?;
    Ok(ArrayType::new(element, buffer.shape()))
}

impl TryFrom<&Buffer<'_>> for Array {
    type Error = Error;

    /// A copy.
    fn try_from(buffer: &Buffer) -> Result<Self> {
        Array::from_bytes(type_of(buffer)?.element, buffer.shape(), buffer.bytes().to_vec())
    }
}

impl Feed {
    pub fn append(&mut self, arrays: Arrays) {
        self.entries.extend(arrays.into_sequence());
    }

    pub fn rewind(&mut self) {
        self.taken = 0;
        self.stacks.clear();
    }

    /// Fills the results of one request. `taker` is what made it.
    pub fn fill(&mut self, results: &mut [Buffer], taker: &str) -> Result<()> {
        let types = results.iter().map(type_of).collect::<Result<Vec<_>>>()?;
        while !types.is_empty() && self.stacks.first().is_none_or(|stack| self.row == stack.ty().shape[0]) {
            (self.stacks, self.row) = (self.next_stacks(&types, taker)?, 0);
        }
        let rows = self.stacks.iter().map(|stack| ArrayType::new(stack.ty().element, &stack.ty().shape[1..]));
        if !types.is_empty() && !rows.eq(types.iter().cloned()) {
            return Err(Error::invalid(format!("{taker} asks for other arrays than the next rows of the feed")));
        }
        for (result, stack) in results.iter_mut().zip(&self.stacks) {
            let bytes = result.bytes().len();
            result.bytes_mut().copy_from_slice(&stack.bytes()[self.row * bytes..][..bytes]);
        }
        self.row += usize::from(!types.is_empty());
        Ok(())
    }

    /// The next array for each type, all with one more dimension in front, of one length.
    fn next_stacks(&mut self, types: &[ArrayType], taker: &str) -> Result<Vec<Array>> {
        let first = self.entries.get(self.taken).map_or(&[][..], Entry::shape);
        let rows = (first.len() == types[0].rank() + 1).then(|| first[0]);
        let next = |ty: &ArrayType| {
            let Some(entry) = self.entries.get(self.taken) else {
                return Err(Error::invalid(format!("the feed has run out, and {taker} asks for {ty}")));
            };
            self.taken += 1;
            let stacked = ArrayType::new(ty.element, &[&[rows.unwrap_or(1)], &ty.shape[..]].concat());
            let literal =
                entry.as_type(if rows.is_some() { &stacked } else { ty }, &format!("what {taker} asks for"))?;
            Ok(Array(literal.reinterpreted(stacked)))
        };
        types.iter().map(next).collect()
    }
}
