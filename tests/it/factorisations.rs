//! Each factorisation, put together again, gives its matrix: on both sides of each size at which the method changes, alone
//! and in batches, and on hard matrices.

use hlolift::{Array, Options};
use num_complex::Complex64;

use crate::program;

#[derive(Clone, Debug, PartialEq)]
struct Plain {
    height: usize,
    width: usize,
    entries: Vec<Complex64>,
}

impl Plain {
    fn new<T: Into<Complex64>>(height: usize, width: usize, mut entry: impl FnMut(usize, usize) -> T) -> Self {
        Self { height, width, entries: (0..height * width).map(|i| entry(i / width, i % width).into()).collect() }
    }

    fn identity(n: usize) -> Self {
        Self::new(n, n, |i, j| f64::from(i == j))
    }

    fn at(&self, row: usize, column: usize) -> Complex64 {
        self.entries[row * self.width + column]
    }

    fn times(&self, other: &Self) -> Self {
        Self::new(self.height, other.width, |i, j| {
            (0..self.width).map(|k| self.at(i, k) * other.at(k, j)).sum::<Complex64>()
        })
    }

    fn adjoint(&self) -> Self {
        Self::new(self.width, self.height, |i, j| self.at(j, i).conj())
    }

    /// Its first rows and columns, with `other` outside a pattern.
    fn kept(&self, height: usize, width: usize, other: f64, holds: impl Fn(usize, usize) -> bool) -> Self {
        Self::new(height, width, |i, j| if holds(i, j) { self.at(i, j) } else { other.into() })
    }

    fn scaled_columns(&self, factors: &Self) -> Self {
        Self::new(self.height, factors.width, |i, j| self.at(i, j) * factors.entries[j])
    }

    fn size(&self) -> f64 {
        self.entries.iter().map(|x| x.norm()).fold(0.0, f64::max)
    }

    fn reals(&self) -> Vec<f64> {
        self.entries.iter().map(|x| x.re).collect()
    }
}

/// An element type, the size of a batch, and the rows and columns of each matrix.
#[derive(Clone, Copy, Debug)]
struct Case(&'static str, usize, usize, usize);

/// An element type, and the sizes of one item of a batch.
type Type = (&'static str, Vec<usize>);

impl Case {
    fn is_complex(self) -> bool {
        self.0.starts_with('c')
    }

    fn real(self) -> &'static str {
        if matches!(self.0, "f32" | "c64") { "f32" } else { "f64" }
    }

    fn matrix(self, height: usize, width: usize) -> Type {
        (self.0, vec![height, width])
    }

    fn lapack(self, real_name: &str, complex_name: &str, operands: &str, configuration: &str) -> String {
        let letter =
            ["s", "d", "c", "z"][["f32", "f64", "c64", "c128"].iter().position(|&name| name == self.0).unwrap()];
        let name = if self.is_complex() { complex_name } else { real_name };
        format!(
            "custom-call({operands}), custom_call_target=\"lapack_{letter}{name}_ffi\", backend_config={{{configuration}}}"
        )
    }

    /// An instruction as a function from a batch of operands to a batch of results.
    fn compile(
        self,
        operands: &[Type],
        results: &[Type],
        instruction: &str,
    ) -> impl FnMut(&[Vec<Plain>]) -> Vec<Vec<Plain>> + use<> {
        let shape = |sizes: &[usize]| [&[self.1], sizes].concat();
        let written = |element: &str, sizes: &[usize]| format!("{element}{:?}", shape(sizes));
        let mut text = String::new();
        for (i, (element, sizes)) in operands.iter().enumerate() {
            let [real, complex, own] = ["f64", "c128", element].map(|element| written(element, sizes));
            text += &format!(
                "re{i} = {real} parameter({})  im{i} = {real} parameter({})
                 z{i} = {complex} complex(re{i}, im{i})  x{i} = {own} convert(z{i})\n",
                2 * i,
                2 * i + 1
            );
        }
        let types: Vec<String> = results.iter().map(|(element, sizes)| written(element, sizes)).collect();
        text += &match &types[..] {
            [only] => format!("only = {only} {instruction}\nall = ({only}) tuple(only)\n"),
            _ => format!("all = ({}) {instruction}\n", types.join(", ")),
        };
        let (mut parts, mut part_types) = (Vec::new(), Vec::new());
        for (i, (ty, (_, sizes))) in types.iter().zip(results).enumerate() {
            let [real, complex] = ["f64", "c128"].map(|element| written(element, sizes));
            text += &format!(
                "y{i} = {ty} get-tuple-element(all), index={i}  w{i} = {complex} convert(y{i})
                 p{i} = {real} real(w{i})  q{i} = {real} imag(w{i})\n"
            );
            parts.push(format!("p{i}, q{i}"));
            part_types.push(format!("{real}, {real}"));
        }
        text += &format!("ROOT parts = ({}) tuple({})", part_types.join(", "), parts.join(", "));
        let function = program(&text).compile(&Options::native()).unwrap().load().unwrap();
        let (shapes, results) = (operands.iter().map(|ty| shape(&ty.1)).collect::<Vec<_>>(), results.to_vec());
        move |items| {
            let array = |i: usize| {
                let part = |x: &Complex64| [x.re, x.im][i % 2];
                let numbers: Vec<f64> = items.iter().flat_map(|item| &item[i / 2].entries).map(part).collect();
                Array::new(&shapes[i / 2], &numbers).unwrap()
            };
            let given =
                function.instance(2).unwrap().run(&(0..2 * shapes.len()).map(array).collect::<Vec<_>>()).unwrap();
            let given: Vec<Vec<f64>> = given.iter().map(crate::doubles).collect();
            let result = |item: usize, (parts, (_, sizes)): (&[Vec<f64>], &Type)| {
                let [.., height, width] = [&[1, 1], &sizes[..]].concat()[..] else { unreachable!() };
                let entry = |place: usize| Complex64::new(parts[0][place], parts[1][place]);
                Plain::new(height, width, |i, j| entry((item * height + i) * width + j))
            };
            (0..items.len())
                .map(|item| given.chunks(2).zip(&results).map(|each| result(item, each)).collect())
                .collect()
        }
    }

    fn random(self, height: usize, width: usize, seed: usize) -> Plain {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let mut uniform = move || 2.0 * f64::from(rng.f32()) - 1.0;
        Plain::new(height, width, |_, _| Complex64::new(uniform(), if self.is_complex() { uniform() } else { 0.0 }))
    }

    fn hard_matrices(self) -> Vec<(&'static str, Plain)> {
        let Case(_, _, m, n) = self;
        let (dense, extreme) = (self.random(m, n, m + n), if self.real() == "f32" { 1e30 } else { 1e250 });
        let scaled = |factor: &dyn Fn(usize, usize) -> f64| Plain::new(m, n, |i, j| dense.at(i, j) * factor(i, j));
        let banded = |on: &dyn Fn(usize) -> f64, beside: f64| {
            Plain::new(m, n, |i, j| if i == j { on(i) } else { beside * f64::from(i + 1 == j) })
        };
        vec![
            ("dense", dense.clone()),
            ("huge", scaled(&|_, _| extreme)),
            ("tiny", scaled(&|_, _| 1.0 / extreme)),
            ("graded", scaled(&|i, j| 1e-12f64.powf((i + j) as f64 / (m + n) as f64))),
            ("of rank two", self.random(m, 2, 1).times(&self.random(2, n, 2))),
            ("zero", Plain::new(m, n, |_, _| 0.0)),
            ("ones", Plain::new(m, n, |_, _| 1.0)),
            ("cyclic", Plain::new(m, n, |i, j| f64::from(i == (j + 1) % m))),
            ("nilpotent", banded(&|_| 0.0, 1.0)),
            ("clustered", banded(&|_| 1.0, 1e-7)),
            ("Wilkinson's", banded(&|i| (i % 21).abs_diff(10) as f64, 1.0)),
        ]
    }

    /// Runs the items in batches, with each place of the batch in use, and gives each item's results.
    fn in_batches(
        self,
        function: &mut impl FnMut(&[Vec<Plain>]) -> Vec<Vec<Plain>>,
        items: &[Vec<Plain>],
    ) -> Vec<Vec<Plain>> {
        let filled: Vec<_> = items.iter().cycle().take(items.len().next_multiple_of(self.1)).cloned().collect();
        filled.chunks(self.1).flat_map(function).collect()
    }

    /// Checks the results for each hard matrix, after `prepare`.
    fn exam(
        self,
        results: &[Type],
        instruction: &str,
        prepare: impl Fn(&Plain) -> Plain,
        check: impl Fn(&str, &Plain, &[Plain]),
    ) {
        let (mut function, matrices) =
            (self.compile(&[self.matrix(self.2, self.3)], results, instruction), self.hard_matrices());
        let items: Vec<_> = matrices.iter().map(|(_, a)| vec![prepare(a)]).collect();
        for ((kind, a), given) in matrices.iter().cycle().zip(self.in_batches(&mut function, &items)) {
            check(&format!("{kind} {self:?}"), a, &given);
        }
    }

    #[track_caller]
    fn assert_near(self, got: &Plain, wanted: &Plain, what: &str) {
        let epsilon = if self.real() == "f32" { f32::EPSILON.into() } else { f64::EPSILON };
        // Errors are relative to the matrix's norm, which is at most its largest sum of a row or a column.
        let sums =
            |x: &Plain| x.entries.chunks(x.width).map(|row| row.iter().map(|x| x.norm()).sum()).fold(0.0, f64::max);
        let limit = (64 + self.2 + self.3) as f64 * epsilon * sums(wanted).max(sums(&wanted.adjoint()));
        assert_eq!((got.height, got.width), (wanted.height, wanted.width));
        for (i, (a, b)) in got.entries.iter().zip(&wanted.entries).enumerate() {
            assert!((a - b).norm() <= limit, "{what}: entry {i} is {a:e}, not {b:e}");
        }
    }

    #[track_caller]
    fn assert_orthonormal(self, q: &Plain, what: &str) {
        self.assert_near(&q.adjoint().times(q), &Plain::identity(q.width), what);
    }
}

/// Unrolled, one leaf, leaves, panels; and batches in lanes, in tasks and in turn.
const SQUARE: [Case; 14] = [
    Case("f64", 1, 8, 8),
    Case("f32", 1, 9, 9),
    Case("c64", 1, 3, 3),
    Case("f64", 1, 16, 16),
    Case("c128", 1, 17, 17),
    Case("f32", 1, 64, 64),
    Case("f64", 1, 65, 65),
    Case("c64", 1, 83, 83),
    Case("f32", 5, 12, 12),
    Case("f64", 133, 10, 10),
    Case("c64", 21, 2, 2),
    Case("c128", 3, 20, 20),
    Case("f32", 7, 31, 31),
    Case("f32", 2, 70, 70),
];

const OBLONG: [Case; 7] = [
    Case("f32", 1, 1, 20),
    Case("f64", 1, 30, 1),
    Case("f64", 1, 5, 40),
    Case("c64", 9, 13, 6),
    Case("f32", 9, 6, 13),
    Case("f64", 1, 150, 70),
    Case("f32", 1, 67, 101),
];

const INFO: Type = ("s32", Vec::new());

#[test]
fn cholesky_factors_give_the_matrix_back_and_name_the_first_bad_minor() {
    for (case, is_lower) in SQUARE.into_iter().zip([true, true, false].into_iter().cycle()) {
        let (n, uplo) = (case.2, if is_lower { b'L' } else { b'U' });
        let instruction = case.lapack("potrf", "potrf", "x0", &format!("uplo = {uplo} : ui8"));
        let mut function = case.compile(&[case.matrix(n, n)], &[case.matrix(n, n), INFO], &instruction);
        let spoiled = [None, Some((n - 1, -1.0)), Some((n / 2, f64::NAN)), Some((0, 0.0)), None];
        let matrices: [Plain; 5] = std::array::from_fn(|seed| {
            let gram = case.random(n, n, seed).times(&case.random(n, n, seed).adjoint());
            Plain::new(n, n, |i, j| match spoiled[seed] {
                Some((place, value)) if (i, j) == (place, place) => value.into(),
                _ => gram.at(i, j) + f64::from(i == j),
            })
        });
        let is_read = |i: usize, j: usize| i == j || (i > j) == is_lower;
        let items = matrices.each_ref().map(|a| vec![a.kept(n, n, f64::NAN, is_read)]);
        for ((a, spoiled), given) in matrices.iter().zip(spoiled).cycle().zip(case.in_batches(&mut function, &items)) {
            assert_eq!(given[1].reals(), [spoiled.map_or(0.0, |(place, _)| place as f64 + 1.0)], "{case:?}");
            let factor = given[0].kept(n, n, 0.0, is_read);
            let lower = if is_lower { factor } else { factor.adjoint() };
            if spoiled.is_none() {
                case.assert_near(&lower.times(&lower.adjoint()), a, &format!("{case:?}"));
            }
        }
    }
}

#[test]
fn solves_read_their_triangle_alone() {
    for (number, case) in SQUARE.into_iter().chain([Case("f64", 1, 40, 40)]).enumerate() {
        let ([left, is_lower, is_unit], n) = ([2, 3, 4].map(|period| number % period != 1), case.2);
        let (k, is_adjoint) = (if number == SQUARE.len() { 301 } else { [1, 3, 19][number % 3] }, number % 5 < 2);
        let (height, width) = if left { (n, k) } else { (k, n) };
        let instruction = format!(
            "triangular-solve(x0, x1), left_side={left}, lower={is_lower}, unit_diagonal={is_unit}, transpose_a={}",
            if is_adjoint { "ADJOINT" } else { "NO_TRANSPOSE" }
        );
        let mut function =
            case.compile(&[case.matrix(n, n), case.matrix(height, width)], &[case.matrix(height, width)], &instruction);
        let problems: [_; 3] = std::array::from_fn(|seed| {
            let (random, x) = (case.random(n, n, seed), case.random(height, width, seed));
            let a = Plain::new(n, n, |i, j| match i == j {
                true if is_unit => 1.0.into(),
                true => random.at(i, j) + 2.0,
                false => random.at(i, j) * f64::from((i > j) == is_lower) / n as f64,
            });
            let used = if is_adjoint { a.adjoint() } else { a.clone() };
            let stored = a.kept(n, n, f64::NAN, |i, j| if i == j { !is_unit } else { (i > j) == is_lower });
            (vec![stored, if left { used.times(&x) } else { x.times(&used) }], x)
        });
        let given = case.in_batches(&mut function, &problems.each_ref().map(|problem| problem.0.clone()));
        given
            .iter()
            .zip(problems.iter().cycle())
            .for_each(|(given, (_, x))| case.assert_near(&given[0], x, &instruction));
    }
}

fn getrf(case: Case) -> ([Type; 3], String) {
    let Case(_, _, m, n) = case;
    ([case.matrix(m, n), ("s32", vec![m.min(n)]), INFO], case.lapack("getrf", "getrf", "x0", ""))
}

#[test]
fn lu_takes_the_first_largest_pivot_and_names_the_first_zero() {
    for case @ Case(_, _, m, n) in SQUARE.into_iter().chain(OBLONG) {
        let (k, (results, instruction)) = (m.min(n), getrf(case));
        case.exam(&results, &instruction, Plain::clone, |what, a, given| {
            let (factors, pivots, mut rows) = (&given[0], given[1].reals(), (0..m).collect::<Vec<_>>());
            pivots.iter().enumerate().for_each(|(row, &pivot)| rows.swap(row, pivot as usize - 1));
            let lower = Plain::new(m, k, |i, j| if i > j { factors.at(i, j) } else { f64::from(i == j).into() });
            let product = lower.times(&factors.kept(k, n, 0.0, |i, j| i <= j));
            case.assert_near(&product, &Plain::new(m, n, |i, j| a.at(rows[i], j)), what);
            assert!(lower.size() <= if case.is_complex() { 1.4143 } else { 1.0 }, "{what}");
            let first_zero = (0..k).position(|i| factors.at(i, i) == 0.0.into());
            assert_eq!(given[2].reals(), [first_zero.map_or(0.0, |place| place as f64 + 1.0)], "{what}");
            if a.entries.iter().all(|&x| x == a.entries[0]) {
                assert!(rows.is_sorted(), "{what}: ties move rows");
            }
        });
    }
}

#[test]
fn lu_of_a_matrix_that_is_not_finite_has_pivots_within_it() {
    for case @ Case(_, _, n, _) in [Case("f32", 5, 12, 12), Case("f64", 1, 81, 81)] {
        let (results, instruction) = getrf(case);
        let spoil = |a: &Plain| {
            a.kept(n, n, if a.at(0, 0).re > 0.0 { f64::NAN } else { f64::INFINITY }, |i, j| (i + j) % 5 != 2)
        };
        case.exam(&results, &instruction, spoil, |what, _, given| {
            assert!(
                given[1].reals().iter().zip(1..).all(|(&pivot, row)| (row..=n).contains(&(pivot as usize))),
                "{what}"
            );
            assert!(!given[0].at(n - 1, n - 1).is_finite(), "{what}");
        });
    }
}

#[test]
fn qr_gives_the_matrix_back_through_its_q() {
    for case @ Case(_, _, m, n) in SQUARE.into_iter().chain(OBLONG) {
        let (k, matrices) = (m.min(n), case.hard_matrices());
        let (whole, thin, taus) = (case.matrix(m, n), case.matrix(m, k), (case.0, vec![k]));
        let geqrf = case.lapack("geqrf", "geqrf", "x0", "");
        let mut geqrf = case.compile(std::slice::from_ref(&whole), &[whole.clone(), taus.clone()], &geqrf);
        let factored = case.in_batches(&mut geqrf, &matrices.iter().map(|(_, a)| vec![a.clone()]).collect::<Vec<_>>());
        let reflectors = |given: &[Plain]| vec![given[0].kept(m, k, f64::NAN, |i, j| i > j), given[1].clone()];
        let orgqr = case.lapack("orgqr", "ungqr", "x0, x1", "");
        let mut orgqr = case.compile(&[thin.clone(), taus], &[thin], &orgqr);
        let qs = case.in_batches(&mut orgqr, &factored.iter().map(|given| reflectors(given)).collect::<Vec<_>>());
        for (((kind, a), given), q) in matrices.iter().cycle().zip(&factored).zip(&qs) {
            let what = &format!("{kind} {case:?}");
            case.assert_orthonormal(&q[0], what);
            case.assert_near(&q[0].times(&given[0].kept(k, n, 0.0, |i, j| i <= j)), a, what);
        }
        // LAPACK's sign avoids cancellation.
        assert!(m == 1 || factored[0][0].at(0, 0).re * matrices[0].1.at(0, 0).re < 0.0, "{case:?}");
    }
}

fn syevd(case: Case) -> ([Type; 3], String) {
    let instruction = case.lapack("syevd", "heevd", "x0", "mode = 86 : ui8, uplo = 76 : ui8");
    ([case.matrix(case.2, case.2), (case.real(), vec![case.2]), INFO], instruction)
}

#[test]
fn eigenvectors_are_orthonormal_and_give_the_matrix_back() {
    for case @ Case(_, _, n, _) in [
        Case("f32", 101, 3, 3),
        Case("f64", 33, 3, 3),
        Case("f64", 40, 2, 2),
        Case("f32", 101, 4, 4),
        Case("c128", 5, 12, 12),
        Case("f64", 1, 63, 63),
        Case("f64", 1, 64, 64),
        Case("f32", 2, 101, 101),
        Case("c128", 1, 67, 67),
    ] {
        let hermitian = |a: &Plain| Plain::new(n, n, |i, j| a.at(i, j) + a.at(j, i).conj());
        let (results, instruction) = syevd(case);
        case.exam(
            &results,
            &instruction,
            |a| hermitian(a).kept(n, n, f64::NAN, |i, j| i >= j),
            |what, a, given| {
                assert!(given[1].reals().is_sorted() && given[2].reals() == [0.0], "{what}");
                case.assert_orthonormal(&given[0], what);
                case.assert_near(&given[0].scaled_columns(&given[1]).times(&given[0].adjoint()), &hermitian(a), what);
            },
        );
    }
}

fn gesdd(case: Case, mode: u8) -> ([Type; 5], String) {
    let Case(_, _, m, n) = case;
    let (k, instruction) = (m.min(n), case.lapack("gesdd", "gesdd", "x0", &format!("mode = {mode} : ui8")));
    let [u, v] =
        if mode == b'A' { [case.matrix(m, m), case.matrix(n, n)] } else { [case.matrix(m, k), case.matrix(k, n)] };
    ([case.matrix(m, n), (case.real(), vec![k]), u, v, INFO], instruction)
}

#[test]
fn singular_vectors_are_orthonormal_and_give_the_matrix_back() {
    let cases = [Case("f64", 1, 30, 21), Case("f64", 1, 64, 64), Case("f32", 2, 79, 90), Case("c128", 1, 140, 66)];
    for (case @ Case(_, _, m, n), mode) in cases.into_iter().zip(*b"ASAS").chain([
        (Case("f32", 1, 130, 65), b'A'),
        (Case("f32", 45, 4, 6), b'S'),
        (Case("f32", 33, 3, 3), b'A'),
        (Case("f64", 33, 3, 3), b'S'),
        (Case("f64", 40, 2, 2), b'A'),
        (Case("c64", 3, 14, 11), b'A'),
    ]) {
        let (results, instruction) = gesdd(case, mode);
        case.exam(&results, &instruction, Plain::clone, |what, a, given| {
            let [_, values, u, v, info] = given else { unreachable!() };
            let falls = values.reals().iter().chain([&0.0]).rev().is_sorted();
            assert!(falls && info.reals() == [0.0], "{what}");
            [u, &v.adjoint()].into_iter().for_each(|q| case.assert_orthonormal(q, what));
            case.assert_near(&u.scaled_columns(values).times(&v.kept(m.min(n), n, 0.0, |_, _| true)), a, what);
        });
    }
}

#[test]
fn a_batch_of_singular_values_needs_no_vectors() {
    for case in [Case("c64", 9, 13, 11), Case("f64", 2, 64, 66)] {
        let (results, instruction) = gesdd(case, b'N');
        case.exam(&results, &instruction, Plain::clone, |what, a, given| {
            let length =
                |x: &Plain| Plain::new(1, 1, |_, _| x.entries.iter().fold(0.0, |sum: f64, x| sum.hypot(x.norm())));
            case.assert_near(&length(&given[1]), &length(a), what);
        });
    }
}

/// The product of the singular values is the determinant, and a relative error in any of them shows there.
#[test]
fn small_singular_values_keep_their_relative_accuracy() {
    for (case @ Case(_, _, n, _), mode) in [(Case("f64", 1, 12, 12), b'A'), (Case("f64", 1, 70, 70), b'N')] {
        let (results, instruction) = gesdd(case, mode);
        let mut function = case.compile(&[case.matrix(n, n)], &results, &instruction);
        let gradings: [&dyn Fn(usize) -> i32; 3] =
            [&|i| -(i as i32) * 7, &|i| (i as i32 - n as i32) * 7, &|i| -9 * (i as i32 % 3)];
        for exponent in gradings {
            let a = Plain::new(n, n, |i, j| {
                if i == j || i + 1 == j { 2f64.powi(exponent(i.min(j)) + 3 * i32::from(i != j)) } else { 0.0 }
            });
            let logarithms: f64 = function(&[vec![a]])[0][1].reals().iter().map(|value| value.log2()).sum();
            let wanted = f64::from((0..n).map(exponent).sum::<i32>());
            assert!((logarithms - wanted).abs() < 1e-10, "{case:?}: {logarithms}, not {wanted}");
        }
    }
}

#[test]
fn a_decomposition_of_a_matrix_that_is_not_finite_is_nan_and_fails() {
    let case = Case("f32", 1, 64, 64);
    let ((eigen, syevd), (singular, gesdd)) = (syevd(case), gesdd(case, b'S'));
    for (results, instruction, first) in [(&eigen[..], syevd, 0), (&singular[..], gesdd, 1)] {
        let spoil = |a: &Plain| {
            a.kept(64, 64, if a.at(0, 0).re > 0.0 { f64::NAN } else { f64::INFINITY }, |i, j| (i, j) != (40, 3))
        };
        case.exam(results, &instruction, spoil, |what, _, given| {
            let (info, arrays) = given[first..].split_last().unwrap();
            assert!(info.reals() != [0.0] && arrays.iter().flat_map(|x| &x.entries).all(|x| x.is_nan()), "{what}");
        });
    }
}
