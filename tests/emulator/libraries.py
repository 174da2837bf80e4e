"""cuBLAS, cuSOLVER and Thrust, by NumPy and LAPACK. They take addresses, and CuPy's arguments."""

import ctypes
import functools
import sys
import types

import cupy
import cupyx
import numpy as np
from cupy_backends.cuda import libs

from . import counts
from .runtime import as_c_code

DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}  # by CUDA's number for them
CONSTANTS = {
    **{"CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1, "CUBLAS_OP_C": 2},
    **{"CUBLAS_FILL_MODE_LOWER": 0, "CUBLAS_FILL_MODE_UPPER": 1},
    **{"CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_64F": 70},
    **{"CUBLAS_COMPUTE_32F_PEDANTIC": 69, "CUBLAS_COMPUTE_64F_PEDANTIC": 71},
    **{"CUBLAS_COMPUTE_32F_FAST_TF32": 77},
    **{"CUBLAS_GEMM_DEFAULT": -1, "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99},
}


def at(address, dtype, shape=(), strides=None):
    """The array at an address. Strides are in elements."""
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (1 << 40)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=strides and [size * s for s in strides])


def matrix(address, dtype, rows, columns, leading, transposed=False):
    """A matrix that is stored by columns, as in BLAS."""
    if transposed:
        return matrix(address, dtype, columns, rows, leading).T
    if leading < max(rows, 1):
        raise ValueError(f"CUBLAS_STATUS_INVALID_VALUE: {rows} rows, but {leading} apart")
    return at(address, dtype, (rows, columns), (1, leading))


def _addresses(address, count):
    return at(address, np.uintp, (count,)).tolist()


# Products


def _multiply(dtype, flip_a, flip_b, m, n, k, alpha, beta, lda, ldb, ldc, places):
    counts["products"] += 1
    wide = np.promote_types(dtype, np.float32)
    assert (at(alpha, wide), at(beta, wide)) == (1, 0), "only plain products are emulated"
    for a, b, c in places:
        left, right = matrix(a, dtype, m, k, lda, flip_a), matrix(b, dtype, k, n, ldb, flip_b)
        with np.errstate(all="ignore"):
            matrix(c, dtype, m, n, ldc)[...] = np.matmul(left, right, dtype=wide)


def gemmStridedBatched(dtype, handle, *arguments):
    *sizes, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = arguments
    offsets = [i * np.dtype(dtype).itemsize for i in range(count)]
    places = [(a + i * step_a, b + i * step_b, c + i * step_c) for i in offsets]
    _multiply(dtype, *sizes, alpha, beta, lda, ldb, ldc, places)


def gemmBatched(dtype, handle, *arguments):
    *sizes, alpha, a, lda, b, ldb, beta, c, ldc, count = arguments
    places = zip(*[_addresses(x, count) for x in (a, b, c)])
    _multiply(dtype, *sizes, alpha, beta, lda, ldb, ldc, places)


def gemmEx(handle, *arguments):
    *sizes, alpha, a, kind, lda, b, _, ldb, beta, c, _, ldc, _, _ = arguments
    _multiply(DTYPES[kind], *sizes, alpha, beta, lda, ldb, ldc, [(a, b, c)])


def gemmStridedBatchedEx(handle, *arguments):
    *start, a, kind, lda, step_a, b, _, ldb, step_b, beta, c, _, ldc, step_c, count, _, _ = (
        arguments
    )
    rest = a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
    gemmStridedBatched(DTYPES[kind], handle, *start, *rest)


# Factorisations. Pivots count from 1 in CUDA, and from 0 in SciPy.


def _lapack(name, dtype):
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def getrf(dtype, handle, m, n, a, lda, work, pivots, info):
    square = matrix(a, dtype, m, n, lda)
    square[...], swaps, at(info, np.int32)[...] = _lapack("getrf", dtype)(square)
    at(pivots, np.int32, swaps.shape)[...] = swaps + 1


def getrs(dtype, handle, flip, n, columns, a, lda, pivots, b, ldb, info):
    factors, swaps = matrix(a, dtype, n, n, lda), at(pivots, np.int32, (n,)) - 1
    sides = matrix(b, dtype, n, columns, ldb)
    sides[...], at(info, np.int32)[...] = _lapack("getrs", dtype)(factors, swaps, sides, flip)


def potrf(dtype, handle, upper, n, a, lda, work, work_size, info):
    square = matrix(a, dtype, n, n, lda)
    square[...], at(info, np.int32)[...] = _lapack("potrf", dtype)(square, not upper, clean=False)


def getrfBatched(dtype, handle, n, a, lda, pivots, info, count):
    for i, one in enumerate(_addresses(a, count)):
        getrf(dtype, handle, n, n, one, lda, None, pivots + 4 * n * i, info + 4 * i)


def getrsBatched(dtype, handle, flip, n, columns, a, lda, pivots, b, ldb, info, count):
    for i, (one, sides) in enumerate(zip(_addresses(a, count), _addresses(b, count))):
        getrs(dtype, handle, flip, n, columns, one, lda, pivots + 4 * n * i, sides, ldb, info)


def getriBatched(dtype, handle, n, a, lda, pivots, c, ldc, info, count):
    swaps, statuses = at(pivots, np.int32, (count, n)) - 1, at(info, np.int32, (count,))
    for i, (one, out) in enumerate(zip(_addresses(a, count), _addresses(c, count))):
        inverse, statuses[i] = _lapack("getri", dtype)(matrix(one, dtype, n, n, lda), swaps[i])
        matrix(out, dtype, n, n, ldc)[...] = inverse


def potrfBatched(dtype, handle, upper, n, a, lda, info, count):
    for i, one in enumerate(_addresses(a, count)):
        potrf(dtype, handle, upper, n, one, lda, None, 0, info + 4 * i)


def factorise(name, a, *options):
    """In the place of a whole function of `cupy.linalg`. Like it, this lets NaN through."""
    matrices = a.get()
    finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    factors = getattr(np.linalg, name)(np.where(finite, matrices, 0), *options)
    kept = [finite if x.ndim == a.ndim else finite[..., 0] for x in factors]
    return tuple(cupy.array(np.where(keep, x, np.nan)) for x, keep in zip(factors, kept))


def sort(dtype, values, keys, shape, descending=False):
    assert not descending, "only ascending sorts are emulated"
    at(values, dtype, shape).sort()


def argsort(dtype, places, values, keys, shape, descending=False):
    assert not descending, "only ascending sorts are emulated"
    if 0 not in shape:
        at(places, np.int64, shape)[...] = at(values, dtype, shape).argsort(stable=True)


def _library(name, typed, **others):
    """A module with `others`, and each of `typed` for floats and for doubles."""
    for function in typed:
        for letter, dtype in (("s", np.float32), ("d", np.float64)):
            others[letter + function.__name__] = functools.partial(function, dtype)
            others[f"{letter}{function.__name__}_bufferSize"] = lambda *args: 1
    module = sys.modules[f"{libs.__name__}.{name}"] = types.ModuleType(name)
    vars(module).update(CONSTANTS, **{key: as_c_code(x) for key, x in others.items()})
    setattr(libs, name, module)
    setattr(cupy.cuda, name, module)


def install():
    batched = [gemmStridedBatched, gemmBatched, getrfBatched, getrsBatched, getriBatched]
    others = {"gemmEx": gemmEx, "gemmStridedBatchedEx": gemmStridedBatchedEx}
    others["getVersion"] = lambda handle: 130400
    _library("cublas", batched, create=lambda: 1, destroy=bool, **others)
    _library("cusolver", [getrf, getrs, potrf, potrfBatched], create=lambda: 1, destroy=bool)
    cupyx.cusolver = types.SimpleNamespace(check_availability=as_c_code(lambda name: True))
    sys.modules["cupyx.cusolver"] = cupyx.cusolver
    for name in ("svd", "qr", "eigh"):
        setattr(cupy.linalg, name, as_c_code(functools.partial(factorise, name)))
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = as_c_code(sort), as_c_code(argsort)
