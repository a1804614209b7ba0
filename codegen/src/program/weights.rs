//! Weights in a file of their own. The object has one writable word, which points to them once they are checked.
//!
//! The file is a header and then the constant blob. The header's words are little-endian: the magic `hloliftW`, the
//! version, the blob's size, two of the blob's fingerprint, and three zeros.

use hlolift_frontend::{Comparison, ElementType, Literal};
use hlolift_runtime::status::{NO_WEIGHTS, WRONG_WEIGHTS};
use xxhash_rust::xxh3::Xxh3Default;

use super::Assembly;
use super::driver::{Driver, SIGNATURE};
use crate::code::{ExternalWeights, FunctionId};
use crate::emit::{Access, Address, Emitter, Signature, Word};

const VERSION: u64 = 1;
/// What `malloc` gives, and enough for any element.
const ALIGNMENT: i64 = 16;

fn header(constants: &[(usize, Literal)], bytes: usize) -> [u64; 8] {
    let mut hasher = Xxh3Default::new();
    for (offset, literal) in constants {
        hasher.update(&(*offset as u64).to_le_bytes());
        hasher.update(&literal.fingerprint().to_le_bytes());
    }
    let fingerprint = hasher.digest128();
    [u64::from_le_bytes(*b"hloliftW"), VERSION, bytes as u64, fingerprint as u64, (fingerprint >> 64) as u64, 0, 0, 0]
}

fn fail_if(e: &mut Emitter, word: Word, comparison: Comparison, other: i64, status: i32) {
    let [other, status] = [other, status.into()].map(|number| e.word(number));
    let fails = e.compare_words(comparison, word, other);
    e.return_if(fails, status);
}

/// Calls a function, if the weights are there.
pub fn entry(assembly: &mut Assembly, function: FunctionId) -> FunctionId {
    let Driver { mut e, constants, .. } = Driver::with_table(assembly, SIGNATURE, 0);
    fail_if(&mut e, constants.base, Comparison::Eq, 0, NO_WEIGHTS);
    let arguments = [0, 1, 2, 3].map(|position| e.parameter(position));
    let status = e.call(function, SIGNATURE, &arguments).expect("the signature has a status");
    assembly.define("checked", e.finish_with(status))
}

/// `int32_t (const void *file, size_t bytes)`, for a program that has all its constants.
pub fn setter(assembly: &mut Assembly) -> ExternalWeights {
    let header = header(&assembly.functions.constants, assembly.constant_bytes);
    let mut e = Emitter::new(assembly.target, 0, Signature { words: 2, status: true });
    let (file, bytes, low_bits) = (e.parameter(0), e.parameter(1), e.word(ALIGNMENT - 1));
    let misalignment = e.and(file, low_bits);
    fail_if(&mut e, file, Comparison::Eq, 0, WRONG_WEIGHTS);
    fail_if(&mut e, misalignment, Comparison::Ne, 0, WRONG_WEIGHTS);
    fail_if(&mut e, bytes, Comparison::Ne, (size_of_val(&header) + assembly.constant_bytes) as i64, WRONG_WEIGHTS);
    for (offset, wanted) in (0..).step_by(8).zip(header) {
        let word = e.load_word(ElementType::U64, Address::from(file).plus(offset), Access::Ordered);
        fail_if(&mut e, word, Comparison::Ne, wanted as i64, WRONG_WEIGHTS);
    }
    let (blob, pointer) = (e.add_constant(file, size_of_val(&header) as i64), e.constants_address());
    e.store_word(ElementType::U64, blob, pointer.into());
    ExternalWeights { setter: assembly.define("set_weights", e.finish()), header }
}
