"""Derives the polynomials of the vector math. Needs mpmath and NumPy.

python crates/expand/fit.py > crates/expand/src/math/coefficients.rs && cargo fmt
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

Curve = Callable[[Any], Any]
POINTS = 600


def minimax(basis: Any, target: Any) -> Any:
    """Lawson's iteration: least squares, with weight moving to where the error is largest."""
    weights = np.ones(len(target))
    for _ in range(400):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - target) + 1e-300
        weights /= weights.sum()
    return solution


def fit(name: str, doc: str, bits: int, terms: int, span: tuple[float, float], goal: Curve, weight: Curve) -> None:
    """Minimises the largest `weight * (P - goal)`. Each coefficient is rounded before the higher ones are refitted."""
    low, high = span
    points = [low + (high - low) * (1 - mp.cospi((i + mp.mpf(0.5)) / POINTS)) / 2 for i in range(POINTS)]
    powers = [[weight(x) * x**k for k in range(terms)] for x in points]
    goals = [weight(x) * goal(x) for x in points]
    basis = np.array(powers, dtype=float)
    scale = np.abs(basis).max(axis=0)
    found = [mp.mpf(0)] * terms

    def residual() -> Any:
        return np.array([wanted - mp.fdot(row, found) for wanted, row in zip(goals, powers, strict=True)], dtype=float)

    rounded = np.float32 if bits == 32 else np.float64
    for first in range(terms):
        for _ in range(2):
            step = minimax((basis / scale)[:, first:], residual()) / scale[first:]
            found[first:] = [old + float(change) for old, change in zip(found[first:], step, strict=True)]
        found[first] = mp.mpf(float(rounded(found[first])))
    error = np.abs(residual()).max()
    print(f"\n/// {doc}, on [{low:.4g}, {high:.4g}]. Error {error:.1e}.")
    print(f"pub const {name}: &[f64] = &[{', '.join(repr(float(value)) for value in found)}];")


def main() -> None:
    mp.mp.dps = 60
    print("//! Polynomials `P`, lowest coefficient first. Written by `fit.py`.\n\n#![allow(clippy::approx_constant)]")

    def binade(x: Any) -> Any:
        return mp.mpf(2) ** mp.floor(mp.log(abs(x), 2))

    def exponential(name: str, doc: str, bits: int, terms: int, span: tuple[float, float], base: Any) -> None:
        fit(name, doc, bits, terms, span, lambda r: (base**r - 1) / r, lambda r: r / binade(base**r))

    half_ln2 = (-0.3466, 0.3466)
    exponential("EXP", "`exp(r) = 1 + r P(r)`", 32, 5, half_ln2, mp.e)
    exponential("EXP_F64", "`exp(r) = 1 + r P(r)`", 64, 11, half_ln2, mp.e)
    exponential("EXP2", "`2^r = 1 + r P(r)`", 32, 5, (-0.5, 0.5), 2)
    exponential("EXP2_FRACTION", "`2^r = 1 + r P(r)`", 32, 5, (0, 1), 2)
    fit("EXPM1", "`expm1(r) = r + r² P(r)`", 32, 5, half_ln2, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r)
    fit("LOG", "`log1p(f) = f + f² P(f)`", 32, 8, (-0.25, 0.5), lambda f: (mp.log1p(f) - f) / f**2, lambda f: f)

    def odd(name: str, bits: int, terms: int, limit: float, function: str) -> None:
        def goal(z: Any) -> Any:
            return (getattr(mp, function)(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

        fit(name, f"`{function}(t) = t + t z P(z)` with `z = t²`", bits, terms, (0, limit**2), goal, lambda z: z)

    odd("ATANH_F64", 64, 8, 0.2, "atanh")
    odd("SIN", 32, 3, 0.8, "sin")
    odd("ASIN", 32, 5, 0.5, "asin")
    odd("ATAN", 32, 8, 1, "atan")
    doc = "`cos(t) = 1 + z P(z)` with `z = t²`"
    fit("COS", doc, 32, 4, (0, 0.64), lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z)

    doc = "`erfc(a) = exp(-a - a P(a))`"
    fit("ERF", doc, 32, 8, (0, 4), lambda a: -mp.log(mp.erfc(a)) / a - 1, lambda a: a * mp.erfc(a) / mp.erf(a))

    def scaled_erfc(t: Any) -> Any:
        a = 1 / t - 2
        return mp.erfc(a) * mp.exp(a * a) / t

    doc = "`erfc(a) = exp(-a²) t P(t)` with `t = 1 / (a + 2)`"
    fit("ERFC_F64", doc, 64, 11, (1 / 12.5, 0.5), scaled_erfc, lambda t: 1 / scaled_erfc(t))

    fit("EXPM1_F64", "`expm1(r) = r + r² P(r)`", 64, 11, half_ln2, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r)
    odd("SIN_F64", 64, 6, 0.8, "sin")
    odd("ASIN_F64", 64, 12, 0.5, "asin")
    odd("ATAN_F64", 64, 13, 0.5, "atan")
    doc = "`cos(t) = 1 + z P(z)` with `z = t²`"
    fit("COS_F64", doc, 64, 7, (0, 0.64), lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z)
    fit("ERF_F64", "`erf(a) = a + a P(a²)`", 64, 12, (0, 1), lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1)

    def gaussian(u: Any) -> Any:
        return mp.exp(-((3 * (1 + u) / (1 - u)) ** 2))

    doc = "`erfc(a) = exp(-a²) P(u)` with `u = (a - 3) / (a + 3)`"
    fit("ERF_TAIL_F64", doc, 64, 14, (-0.5, 1 / 3), lambda u: mp.erfc(3 * (1 + u) / (1 - u)) / gaussian(u), gaussian)

    def atanh_tail(z: Any) -> Any:
        return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2

    doc = "`atanh(s) = s + s³/3 + s z² P(z)` with `z = s²`"
    fit("ATANH_TAIL_F64", doc, 64, 8, (0, 0.04), atanh_tail, lambda z: z**2)


if __name__ == "__main__":
    main()
