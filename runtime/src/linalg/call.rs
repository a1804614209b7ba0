//! One item of a batched call, as slices.

use super::matrix::{Matrix, Scalar};

/// Hands out the operands in order, the results in order, and pieces of the scratch. A routine asks for each with the type
/// and the length that its description gives, and only for plain numbers, for which any bits are a value.
pub struct Call {
    operands: *const *const u8,
    results: *const *mut u8,
    item: usize,
    scratch: *mut u8,
    scratch_bytes: usize,
}

impl Call {
    /// # Safety
    /// The buffers are as the routine describes, for more than `item` items, and outlive every slice that it takes.
    pub unsafe fn new(
        operands: *const *const u8,
        results: *const *mut u8,
        item: usize,
        scratch: *mut u8,
        scratch_bytes: usize,
    ) -> Self {
        Call { operands, results, item, scratch, scratch_bytes }
    }

    pub fn operand<'a, T>(&mut self, length: usize) -> &'a [T] {
        // SAFETY: by the promise of `new`. An empty buffer's address may be anything.
        unsafe {
            let start = self.operands.read().cast::<T>();
            self.operands = self.operands.add(1);
            if length == 0 { &[] } else { core::slice::from_raw_parts(start.add(self.item * length), length) }
        }
    }

    pub fn result<'a, T>(&mut self, length: usize) -> &'a mut [T] {
        // SAFETY: as for an operand; each result is handed out once.
        unsafe {
            let start = self.results.read().cast::<T>();
            self.results = self.results.add(1);
            if length == 0 { &mut [] } else { core::slice::from_raw_parts_mut(start.add(self.item * length), length) }
        }
    }

    /// The next result, which starts as a copy of the next operand.
    pub fn in_place<'a, T: Scalar>(&mut self, rows: usize, columns: usize) -> Matrix<'a, T> {
        Matrix::copy_of(self.operand(rows * columns), self.result(rows * columns), rows)
    }

    /// A copy of the next operand, which is real, in the scratch.
    pub fn widened<'a, T: Scalar>(&mut self, length: usize) -> &'a mut [f64] {
        let copy = self.scratch(length);
        copy.iter_mut().zip(self.operand::<T>(length)).for_each(|(wide, entry)| *wide = entry.wide().re);
        copy
    }

    /// The next result, which is LAPACK's `info`: 0, or the place of a failure from 1.
    pub fn report(&mut self, failure: Option<usize>) {
        self.result::<i32>(1)[0] = failure.map_or(0, |place| place as i32 + 1);
    }

    pub fn scratch<'a, T>(&mut self, length: usize) -> &'a mut [T] {
        if length == 0 {
            return &mut [];
        }
        let (start, bytes) = (self.scratch, (length * size_of::<T>()).next_multiple_of(16));
        self.scratch_bytes = self.scratch_bytes.checked_sub(bytes).expect("the compiler reserves enough scratch");
        // SAFETY: the piece lies within the scratch, which is aligned, and is handed out once.
        unsafe {
            self.scratch = start.add(bytes);
            core::slice::from_raw_parts_mut(start.cast(), length)
        }
    }
}
