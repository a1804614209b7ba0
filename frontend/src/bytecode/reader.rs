//! A position in the file, and the numbers, lists and sections that MLIR's bytecode is made of.

use std::ops::Range;

use super::{Decoded, damaged};

#[derive(Clone, Copy)]
pub(super) struct Reader<'f> {
    file: &'f [u8],
    /// Where the artifact starts, which alignments count from.
    origin: usize,
    position: usize,
    end: usize,
}

impl<'f> Reader<'f> {
    pub fn new(file: &'f [u8], artifact: Range<usize>) -> Self {
        Reader { file, origin: artifact.start, position: artifact.start, end: artifact.end }
    }

    /// In the whole file.
    pub fn offset(&self) -> usize {
        self.position
    }

    /// What is left, as a range of the whole file.
    pub fn range(&self) -> Range<usize> {
        self.position..self.end
    }

    pub fn rest(&self) -> &'f [u8] {
        &self.file[self.range()]
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.end
    }

    /// Checks that all of `what` has been read.
    pub fn finish(&self, what: &str) -> Decoded<()> {
        match self.rest().len() {
            0 => Ok(()),
            left => damaged(self.position, format!("{left} bytes are left over after {what}")),
        }
    }

    /// A reader of the next bytes, which this one steps over.
    pub fn take(&mut self, length: u64) -> Decoded<Self> {
        let (start, left) = (self.position, self.rest().len());
        if length > left as u64 {
            let whole = if self.end == self.file.len() { "the file" } else { "this part of the file" };
            return damaged(start, format!("{whole} is cut short, with {left} bytes where {length} are needed"));
        }
        self.position += length as usize;
        Ok(Reader { position: start, end: self.position, ..*self })
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        Ok(self.take(1)?.rest()[0])
    }

    /// The low zeros of its first byte count the bytes that follow. The value is what lies above the lowest one.
    pub fn number(&mut self) -> Decoded<u64> {
        let first = self.byte()?;
        let following = first.trailing_zeros();
        let high = self.take(following.into())?.rest().iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (following + 1) })
    }

    /// A number, and the flag in its lowest bit.
    pub fn flagged(&mut self) -> Decoded<(u64, bool)> {
        self.number().map(|both| (both >> 1, both & 1 == 1))
    }

    /// In zigzag order: 0, -1, 1, -2, ...
    pub fn signed(&mut self) -> Decoded<i64> {
        self.flagged().map(|(half, is_negative)| if is_negative { !(half as i64) } else { half as i64 })
    }

    /// Checks a count of things that take at least a byte each.
    pub fn plausible(&self, count: u64) -> Decoded<usize> {
        match self.rest().len() {
            left if count <= left as u64 => Ok(count as usize),
            left => damaged(self.position, format!("a list claims {count} entries, but only {left} bytes follow")),
        }
    }

    pub fn count(&mut self) -> Decoded<usize> {
        let count = self.number()?;
        self.plausible(count)
    }

    /// A count, and that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Decoded<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// The bytes before the next zero.
    pub fn terminated(&mut self) -> Decoded<&'f [u8]> {
        let length = memchr::memchr(0, self.rest()).unwrap_or(self.rest().len());
        Ok(&self.take(length as u64 + 1)?.rest()[..length])
    }

    /// A section's number and its contents.
    pub fn section(&mut self) -> Decoded<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (header, length) = (self.byte()?, self.number()?);
        if header & IS_ALIGNED != 0 {
            let alignment = self.number()?;
            if !alignment.is_power_of_two() {
                return damaged(self.position, format!("a section's alignment is {alignment}"));
            }
            self.take(((self.position - self.origin) as u64).wrapping_neg() % alignment)?;
        }
        Ok((header & !IS_ALIGNED, self.take(length)?))
    }

    /// Checks a position in a table of `what`.
    pub fn within(&self, index: u64, length: usize, what: &str) -> Decoded<usize> {
        if index < length as u64 {
            Ok(index as usize)
        } else {
            damaged(self.position, format!("this refers to {what} {index}, but there are only {length}"))
        }
    }

    /// The entry of a table that the next number picks.
    pub fn pick<'a, T>(&mut self, table: &'a [T], what: &str) -> Decoded<&'a T> {
        let index = self.number()?;
        Ok(&table[self.within(index, table.len(), what)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(bytes: &[u8]) -> Reader<'_> {
        Reader::new(bytes, 0..bytes.len())
    }

    #[test]
    fn numbers_of_every_length_read() {
        for bytes in 1..=8 {
            let largest = (1u64 << (7 * bytes)) - 1;
            let encoded = (largest << bytes | 1 << (bytes - 1)).to_le_bytes();
            assert_eq!(reader(&encoded[..bytes]).number().unwrap(), largest);
            assert!(reader(&encoded[..bytes - 1]).number().is_err());
        }
        assert_eq!(reader(&[0, 255, 255, 255, 255, 255, 255, 255, 255]).signed().unwrap(), i64::MIN);
        assert_eq!([1, 3, 5, 7].map(|byte| reader(&[byte]).signed().unwrap()), [0, -1, 1, -2]);
    }

    #[test]
    fn a_section_is_aligned_from_the_start_of_its_artifact() {
        let file = [9, 0x85, 3, 17, 0xCB, 0xCB, 0xCB, 0xCB, 0xCB, 42];
        let (number, contents) = Reader::new(&file, 1..file.len()).section().unwrap();
        assert_eq!((number, contents.rest()), (5, &[42][..]));
    }
}
