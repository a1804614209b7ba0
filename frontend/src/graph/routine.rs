//! Calls of the runtime's linear algebra, and the one description of what each routine reads and writes.
//!
//! The runtime trusts a call's sizes. So the shape rule admits only those that a routine is written for, with arrays of
//! exactly those sizes, and the scratch follows from them too.

use super::op::named;
use super::shape::{ShapeError, require};
use super::{ArrayType, Dims, ElementType, MAX_ELEMENTS};

named! {
    /// Its name is its symbol. The runtime's function of that name says what the four sizes mean.
    Routine {
        Potrf "hlolift_potrf",
        Getrf "hlolift_getrf",
        Trsm "hlolift_trsm",
        Gtsv "hlolift_gtsv",
        Lagts "hlolift_lagts",
        Geqrf "hlolift_geqrf",
        Geqp3 "hlolift_geqp3",
        Orgqr "hlolift_orgqr",
        Ormqr "hlolift_ormqr",
        Gehrd "hlolift_gehrd",
        Sytrd "hlolift_sytrd",
        Syev "hlolift_syev",
        Gesvd "hlolift_gesvd",
        Bdsqr "hlolift_bdsqr",
        MergeEigen "hlolift_merge_eigen",
        MergeSingular "hlolift_merge_singular",
        Gees "hlolift_gees",
        Geev "hlolift_geev",
    }
}

/// A call of `int32_t symbol(operands, results, scratch, arguments)` for each item of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeCall {
    pub routine: Routine,
    pub element: ElementType,
    pub batch: usize,
    pub sizes: [usize; 4],
    /// The types that its results are held as.
    pub results: Vec<ArrayType>,
}

/// What a routine needs for one item. A matrix is column-major, so its type is `[columns, rows]`.
struct Description {
    takes: Vec<ArrayType>,
    gives: Vec<ArrayType>,
    /// How many entries the matrices in its scratch have, and how long the few vectors there are.
    scratch_entries: usize,
    scratch_length: usize,
}

impl Routine {
    /// `None` for sizes that it is not written for.
    fn describe(self, element: ElementType, sizes: [usize; 4]) -> Option<Description> {
        let pair = if element.real() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
        let matrix = |rows, columns| ArrayType::new(element, &[columns, rows]);
        let [vector, reals, indices, pairs] =
            [element, element.real(), ElementType::S32, pair].map(|element| move |n| ArrayType::new(element, &[n]));
        let (info, area) = (ArrayType::scalar(ElementType::S32), usize::saturating_mul);
        let (takes, gives, scratch_entries, scratch_length) = match (self, sizes) {
            (_, [0, ..]) => return None,
            (Self::Potrf, [n, 0, 0, 0]) => (vec![matrix(n, n)], vec![matrix(n, n), info], 0, 0),
            (Self::Getrf, [m, n @ (1..), 0, 0]) => {
                (vec![matrix(m, n)], vec![matrix(m, n), indices(m.min(n)), info], 0, 0)
            }
            (Self::Trsm, [n, k, 0 | 1, 0]) => (vec![matrix(n, n), matrix(n, k)], vec![matrix(n, k)], 0, 0),
            (Self::Gtsv | Self::Lagts, [n, k @ (1..), 0, 0]) => {
                let system = vec![vector(n), vector(n), vector(n), matrix(k, n)];
                match self {
                    Self::Gtsv => (system.clone(), [system, vec![info]].concat(), 0, 0),
                    _ => (system, vec![matrix(k, n)], 0, n),
                }
            }
            (Self::Geqrf, [m, n, 0, 0]) => (vec![matrix(m, n)], vec![matrix(m, n), vector(m.min(n))], 0, 0),
            (Self::Geqp3, [m, n, 0, 0]) => {
                (vec![matrix(m, n), indices(n)], vec![matrix(m, n), indices(n), vector(m.min(n))], 0, 0)
            }
            (Self::Orgqr, [m, n, k, 0]) if k <= n && n <= m => {
                (vec![matrix(m, n), vector(k)], vec![matrix(m, n)], 0, 0)
            }
            (Self::Ormqr, [m, n, k, 0 | 1]) if k <= m => {
                (vec![matrix(m, k), vector(k), matrix(m, n)], vec![matrix(m, n)], 0, 0)
            }
            (Self::Gehrd, [n, first, end, 0]) if first < end && end <= n => {
                (vec![matrix(n, n)], vec![matrix(n, n), vector(n - 1), info], 0, n)
            }
            (Self::Sytrd, [n, 0, 0, 0]) => {
                (vec![matrix(n, n)], vec![matrix(n, n), reals(n), reals(n - 1), vector(n - 1), info], 0, n)
            }
            (Self::Syev, [n, with_vectors @ (0 | 1), 0, 0]) => {
                (vec![matrix(n, n)], vec![matrix(n, with_vectors * n), reals(n), info], area(n, n), n)
            }
            (Self::Gesvd, [m, n @ (1..), columns, 0]) if n <= m && [0, n, m].contains(&columns) => {
                let gives = vec![reals(n), matrix(m, columns), matrix(n, n.min(columns)), info];
                (vec![matrix(m, n)], gives, area(m.saturating_add(n), n), m)
            }
            (Self::Bdsqr, [n, 0, 0, 0]) => (vec![reals(n), reals(n)], vec![reals(n), info], 0, n),
            (Self::MergeEigen | Self::MergeSingular, [half, 0, 0, 0]) if !element.is_complex() => {
                let (list, square) = (vector(2 * half), matrix(2 * half, 2 * half));
                match self {
                    Self::MergeEigen => (vec![list.clone(), list.clone(), vector(1)], vec![list, square], 0, 4 * half),
                    _ => (vec![list.clone(); 2], vec![list, square.clone(), square], 0, 4 * half),
                }
            }
            (Self::Gees, [n, 0, 0, 0]) => (vec![matrix(n, n)], vec![matrix(n, n), matrix(n, n), pairs(n), info], 0, n),
            (Self::Geev, [n, left @ (0 | 1), right @ (0 | 1), 0]) => {
                let [left_vectors, right_vectors] =
                    [left, right].map(|wanted| matrix(n, wanted * n).with_element(pair));
                let matrices = if left + right == 0 { 1 } else { 2 + 2 * pair.bytes() / element.bytes() };
                (vec![matrix(n, n)], vec![pairs(n), left_vectors, right_vectors, info], area(matrices, area(n, n)), n)
            }
            _ => return None,
        };
        // If all operands were empty, nothing would limit the batch and the sizes.
        let is_bounded = takes.iter().any(|ty| !ty.shape.contains(&0));
        is_bounded.then_some(Description { takes, gives, scratch_entries, scratch_length })
    }
}

impl RuntimeCall {
    /// The element types, in the order that numbers them among the arguments.
    pub const ELEMENTS: [ElementType; 4] = [ElementType::F32, ElementType::F64, ElementType::C64, ElementType::C128];

    /// A call whose results have these dimensions in front.
    ///
    /// # Panics
    /// If the routine is not written for these sizes.
    pub fn new(routine: Routine, element: ElementType, batch: &[usize], sizes: [usize; 4]) -> Self {
        let Description { gives, .. } = routine.describe(element, sizes).expect("sizes that suit the routine");
        let batched =
            |ty: ArrayType| ArrayType { shape: batch.iter().chain(&ty.shape).copied().collect::<Dims>(), ..ty };
        let results = gives.into_iter().map(batched).collect();
        RuntimeCall { routine, element, batch: batch.iter().product(), sizes, results }
    }

    /// The call that has these [arguments](Self::arguments), whatever they say of the scratch.
    pub fn with_arguments(routine: Routine, arguments: [usize; 7], results: Vec<ArrayType>) -> Option<Self> {
        let [element, batch, _, sizes @ ..] = arguments;
        Some(RuntimeCall { routine, element: *Self::ELEMENTS.get(element)?, batch, sizes, results })
    }

    pub fn arguments(&self) -> [usize; 7] {
        let element = Self::ELEMENTS.iter().position(|&element| element == self.element).expect("a checked call");
        let [first, second, third, fourth] = self.sizes;
        [element, self.batch, self.scratch_bytes(), first, second, third, fourth]
    }

    /// No routine takes more than six vectors of at most 16 bytes an entry, and each piece is rounded up to 16 bytes.
    pub fn scratch_bytes(&self) -> usize {
        let description = self.routine.describe(self.element, self.sizes).expect("a checked call");
        description.scratch_entries * self.element.bytes() + 6 * 16 * description.scratch_length + 256
    }

    /// The shape rule. An array may have any shape of the right count, and hold complex numbers as pairs of reals.
    pub(super) fn check(&self, operands: &[&ArrayType]) -> Result<(), ShapeError> {
        let (name, sizes) = (self.routine.name(), self.sizes);
        require!(Self::ELEMENTS.contains(&self.element), "{name} does not take {}", self.element);
        let is_small = self.batch > 0 && sizes.iter().all(|&size| size <= MAX_ELEMENTS);
        let Some(Description { takes, gives, .. }) = self.routine.describe(self.element, sizes).filter(|_| is_small)
        else {
            return Err(ShapeError(format!("{name} does not take {} items of the sizes {sizes:?}", self.batch)));
        };
        let holds = |(held, item): (&ArrayType, &ArrayType)| {
            let bytes =
                item.shape.iter().chain([&self.batch]).fold(item.element.bytes(), |n, &size| n.saturating_mul(size));
            held.element.real() == item.element.real() && held.is_within_limits() && held.bytes() == bytes
        };
        let suits = |held: Vec<&ArrayType>, items: &[ArrayType]| {
            held.len() == items.len() && held.into_iter().zip(items).all(holds)
        };
        require!(suits(operands.to_vec(), &takes), "the operands of {name} must be {} items of {takes:?}", self.batch);
        let results = self.results.iter().collect();
        require!(suits(results, &gives), "the results of {name} must be {} items of {gives:?}", self.batch);
        Ok(())
    }
}
