#!/usr/bin/env python3
"""Fits the elementary functions' polynomials, and prints codegen/src/emit/math/coefficients.rs.

    python3 tools/fit_polynomials.py | rustfmt > codegen/src/emit/math/coefficients.rs

Each fit minimises the largest weighted error over Chebyshev points. The coefficients are rounded one at a time, lowest
first, and the rest are fitted again to make up for each rounding. Needs mpmath, NumPy and SciPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.prec = 240
POINTS = 300
Real = Any  # mpmath's numbers have no annotations.


@dataclass
class Fit:
    """A polynomial near `target` on an interval. `weight` turns its error into that of the function's result."""

    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real
    terms: int


def rounded(value: Real, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def solve(fit: Fit, bits: int) -> tuple[list[float], Real]:
    """The coefficients, lowest first, and the largest weighted error."""
    middle, radius = (mp.mpf(fit.low) + fit.high) / 2, (mp.mpf(fit.high) - fit.low) / 2
    points = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / POINTS) for k in range(POINTS)]
    weights = [fit.weight(x) for x in points]
    powers = [[w * x**k for w, x in zip(weights, points, strict=True)] for k in range(fit.terms)]
    rest = [w * fit.target(x) for w, x in zip(weights, points, strict=True)]

    def without(vector: list[Real], amount: Real, other: list[Real]) -> list[Real]:
        return [a - amount * b for a, b in zip(vector, other, strict=True)]

    # An orthonormal basis from the highest power down, so that each prefix spans the powers still to be chosen.
    basis: list[list[Real]] = []
    lengths: list[Real] = []
    for vector in reversed(powers):
        for unit in basis:
            vector = without(vector, mp.fdot(vector, unit), unit)
        lengths.append(mp.norm(vector))
        basis.append([value / lengths[-1] for value in vector])

    coefficients = []
    for power in powers:
        # Least squares in full precision leaves a small residue, whose minimax fit is a linear program in doubles.
        residue = rest
        for unit in basis:
            residue = without(residue, mp.fdot(rest, unit), unit)
        scale = max(map(abs, residue))
        matrix, bound = np.array(basis, dtype=float).T, np.array([value / scale for value in residue], dtype=float)
        ones = np.ones((POINTS, 1))
        best = linprog([0] * len(basis) + [1], np.block([[matrix, -ones], [-matrix, -ones]]), np.r_[bound, -bound], bounds=(None, None))
        coefficients.append(rounded((mp.fdot(rest, basis.pop()) + scale * best.x[-2]) / lengths.pop(), bits))
        rest = without(rest, coefficients[-1], power)
    return coefficients, max(map(abs, rest))


def odd(function: Callable[[Real], Real], reach: Real, terms: int) -> Fit:
    """f(x) = x + x z P(z), with z = x^2."""

    def ratio(z: Real) -> Real:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, mp.mpf(reach) ** 2, terms)


def exp(terms: int) -> Fit:
    return Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), -0.3467, 0.3467, terms)


def exp2(terms: int) -> Fit:
    return Fit(lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5, terms)


def expm1(terms: int) -> Fit:
    return Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)), -0.3467, 0.3467, terms)


def log(terms: int) -> Fit:
    return Fit(lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)), -0.2929, 0.4143, terms)


def atanh(skipped: int, terms: int) -> Fit:
    """The series of 2 atanh(s) / s in z = s^2, from its term in z^skipped on."""

    def rest(z: Real) -> Real:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - sum(2 * z**k / (2 * k + 1) for k in range(skipped))) / z**skipped

    return Fit(rest, lambda z: z**skipped / 2, 0, 0.1716**2, terms)


def cos(terms: int) -> Fit:
    return Fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), 0, 0.797**2, terms)


def erf_near(terms: int) -> Fit:
    def ratio(z: Real) -> Real:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(lambda z: ratio(z) - 1, lambda z: 1 / ratio(z), 0, 1, terms)


def erf_far(reach: float, terms: int) -> Fit:
    def root(u: Real) -> Real:
        return mp.root(mp.erfc(u + 1), 4)

    return Fit(root, lambda u: 4 * max(root(u), root(reach - 1.3)) ** 3, 0, reach - 1, terms)


def erfc(reach: float, terms: int) -> Fit:
    def excess(u: Real) -> Real:
        x = 1 / (u + 0.5) - 1
        return mp.log(mp.erfc(x) * (1 + x)) + x**2

    # The extra weight at x = 0 makes erfc(0) exactly 1.
    return Fit(excess, lambda u: 8 if u > 0.499 else 1, 1 / (1 + reach) - 0.5, 0.5, terms)


TABLES: list[tuple[str, str, Fit | None, Fit | None]] = [
    ("EXP", "`e^r = 1 + r + r^2 P(r)` for `|r| <= ln(2) / 2`", exp(5), exp(10)),
    ("EXP_FULL", "As [`EXP`], relative to `e^r - 1`", expm1(6), expm1(11)),
    ("EXP2", "`2^r = 1 + r P(r)` for `|r| <= 1 / 2`", exp2(6), exp2(11)),
    ("EXP2_SHORT", "As [`EXP2`], for a result in f32", None, exp2(7)),
    ("LOG", "`ln(1 + f) = f + f^2 P(f)` for `1 + f` within a factor of `sqrt(2)` from 1", log(8), None),
    ("ATANH", "`2 atanh(s) = 2 s + s z P(z)` for `z = s^2 <= 0.1716^2`", None, atanh(1, 7)),
    ("ATANH_SHORT", "As [`ATANH`], for a result in f32", None, atanh(1, 4)),
    ("ATANH_TAIL", "`2 atanh(s) = 2 s + 2 s^3 / 3 + s z^2 P(z)`", None, atanh(2, 8)),
    ("SIN", "`sin(r) = r + r z P(z)` for `z = r^2`, to a little past `(pi / 4)^2`", odd(mp.sin, 0.797, 3), odd(mp.sin, 0.787, 6)),
    ("COS", "`cos(r) = 1 + z P(z)`, likewise", cos(4), cos(7)),
    ("TAN", "`tan(r) = r + r z P(z)`, likewise", odd(mp.tan, 0.797, 7), odd(mp.tan, 0.787, 15)),
    ("ATAN", "`atan(q) = q + q z P(z)` for `z = q^2 <= 1`", odd(mp.atan, 1, 8), odd(mp.atan, 1, 20)),
    ("ERF_NEAR", "`erf(x) = x + x P(z)` for `z = x^2 <= 1`", erf_near(7), erf_near(12)),
    ("ERF_FAR", "`erf(1 + u) = 1 - P(u)^4` for `0 <= u <= 3`", erf_far(4, 9), None),
    ("ERFC", "`erfc(x) = t exp(P(t - 1/2) - x^2)` for `t = 1 / (1 + x)`, until it underflows", erfc(10.1, 13), erfc(27.3, 33)),
]


def main() -> None:
    print("//! Written by `tools/fit_polynomials.py`. Each table is lowest power first, with its largest error in exact")
    print("//! arithmetic, relative to the function's result.\n")
    print("#![allow(clippy::approx_constant)]\n\nuse super::ByType;")
    for name, meaning, *fits in TABLES:
        tables, errors = [], []
        for fit, bits, kind in zip(fits, (24, 53), ("f32", "f64"), strict=True):
            coefficients, error = solve(fit, bits) if fit else ([], 0)
            tables.append(", ".join(str(np.float32(value)) if bits == 24 else repr(value) for value in coefficients))
            errors += [f"2^{float(mp.log(error, 2)):.1f} in {kind}"] if fit else []
        print(f"\n/// {meaning}.\n/// Error: {', '.join(errors)}.")
        print(f"pub const {name}: ByType<&[f64]> = ByType(&[{tables[0]}], &[{tables[1]}]);")
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 64 * k)) % 2**64 for k in range(20)]
    print("\n/// The bits of `2 / pi`, from its integer part on.")
    print(f"pub const TWO_OVER_PI: [u64; 20] = [{', '.join(f'{word:#021_x}' for word in words)}];")
    print("\n/// `pi / 2` as a sum of pieces, each rounded down to so many bits.")
    for name, widths in (("HALF_PI_24", [24] * 3), ("HALF_PI_53", [53] * 3), ("HALF_PI_33", [33, 33, 33, 53])):
        rest, pieces = mp.pi / 2, []
        for width in widths:
            pieces.append(float(mp.fadd(rest, 0, prec=width, rounding="d")))
            rest -= pieces[-1]
        print(f"pub const {name}: [f64; {len(pieces)}] = {pieces};")


if __name__ == "__main__":
    main()
