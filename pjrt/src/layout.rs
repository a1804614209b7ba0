//! The layouts of a host's arrays, and the Layouts extension, which says that all on a device are row-major.

use hlolift::ArrayType;

use crate::abi::{Out, Query, Serialized, Slice, Struct};
use crate::buffer::Buffer;
use crate::error::{Result, invalid, unimplemented};

/// `PJRT_Buffer_MemoryLayout`. Both members of its union start with a list: of dimensions from the minor one, or of strides.
#[repr(C)]
pub struct MemoryLayout<'a> {
    list: Struct<Slice<'a, i64>>,
    tiles: [std::mem::MaybeUninit<usize>; 2],
    tile_count: std::mem::MaybeUninit<usize>,
    kind: i32,
}

const STRIDES: i32 = 1;

impl MemoryLayout<'_> {
    /// In bytes.
    pub fn strides(&self, ty: &ArrayType) -> Result<Vec<i64>> {
        let list = self.list.fields.get();
        if ty.count() == 0 {
            return Ok(row_major(ty));
        } else if list.len() != ty.rank() {
            return invalid(format!("a layout of {} dimensions does not suit {ty}", list.len()));
        } else if self.kind == STRIDES {
            return Ok(list.to_vec());
        } else if !(0..list.len() as i64).all(|d| list.contains(&d)) {
            return invalid(format!("{list:?} is no order of dimensions"));
        }
        // SAFETY: a layout that has no strides has its tiles.
        if unsafe { self.tile_count.assume_init() } > 0 {
            return unimplemented("tiled layouts");
        }
        Ok(dense_strides(ty, list.iter().map(|&d| d as usize)))
    }
}

fn dense_strides(ty: &ArrayType, minor_to_major: impl Iterator<Item = usize>) -> Vec<i64> {
    let (mut strides, mut stride) = (vec![0; ty.rank()], ty.element.bytes() as i64);
    for d in minor_to_major {
        (strides[d], stride) = (stride, stride.saturating_mul(ty.shape[d] as i64));
    }
    strides
}

/// Strides in bytes.
pub fn row_major(ty: &ArrayType) -> Vec<i64> {
    dense_strides(ty, (0..ty.rank()).rev())
}

/// Copies an array between two places, each with its strides in bytes.
///
/// # Safety
/// Every element must be there in both, and the two must not overlap.
pub unsafe fn copy_strided(ty: &ArrayType, (from, reads): (*const u8, &[i64]), (to, writes): (*mut u8, &[i64])) {
    if ty.count() == 0 {
        return;
    }
    // The last dimensions are one run for as long as they are dense on both sides.
    let (mut outer, mut run) = (ty.rank(), ty.element.bytes());
    while outer > 0 && (ty.shape[outer - 1] == 1 || [reads, writes].iter().all(|s| s[outer - 1] == run as i64)) {
        outer -= 1;
        run *= ty.shape[outer];
    }
    for mut number in 0..ty.bytes() / run {
        let (mut read, mut write) = (0, 0);
        for d in (0..outer).rev() {
            let index = (number % ty.shape[d]) as i64;
            (read, write, number) = (read + index * reads[d], write + index * writes[d], number / ty.shape[d]);
        }
        // SAFETY: these are elements of the array.
        unsafe { to.offset(write as isize).copy_from_nonoverlapping(from.offset(read as isize), run) };
    }
}

/// The row-major layout of a rank.
pub struct Layout(pub usize);

pub fn serialize(query: &mut Query<Layout, Serialized>) -> Result<()> {
    let minor_to_major: Vec<_> = (0..query.of.0).rev().map(|d| d.to_string()).collect();
    query.answer.set(format!("{{{}}}", minor_to_major.join(",")).into_bytes().into())
}

pub fn of_buffer(query: &mut Query<Buffer, Box<Layout>>) -> Result<()> {
    query.answer.set(Box::new(Layout(query.of.shape.dimensions.len())))
}

#[repr(C)]
pub struct Default<'a> {
    client_or_topology: usize,
    element: i32,
    dimensions: Slice<'a, i64>,
    layout: Out<Box<Layout>>,
}

pub fn default(Default { dimensions, layout, .. }: &mut Default) -> Result<()> {
    layout.set(Box::new(Layout(dimensions.get().len())))
}

#[cfg(test)]
mod tests {
    use hlolift::ElementType;

    use super::*;

    #[test]
    fn any_strides_are_copied() {
        let (ty, source) = (ArrayType::new(ElementType::U8, &[2, 3]), [1u8, 2, 3, 4, 5, 6]);
        let copied = |first: usize, strides: [i64; 2]| {
            let mut copy = [0u8; 6];
            // SAFETY: the strides below stay within the source.
            unsafe { copy_strided(&ty, (source.as_ptr().add(first), &strides), (copy.as_mut_ptr(), &row_major(&ty))) };
            copy
        };
        assert_eq!(copied(0, [3, 1]), source);
        assert_eq!(copied(0, [1, 2]), [1, 3, 5, 2, 4, 6]);
        assert_eq!(copied(3, [-3, 1]), [4, 5, 6, 1, 2, 3]);
        assert_eq!(copied(1, [0, 0]), [2; 6]);
    }
}
