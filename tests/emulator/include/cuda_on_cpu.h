// The words and functions that CUDA C has beyond C++, as far as CuPy's kernels and ours use them.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include <utility>

#include "grid.h"

#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

const int warpSize = 32;

// Calls a kernel on the array of pointers to its arguments that a launch is given.
template <class... Types, size_t... places>
void call_with(void (*kernel)(Types...), void** given, std::index_sequence<places...>) {
  kernel(*static_cast<Types*>(given[places])...);
}
template <class... Types>
void call_with(void (*kernel)(Types...), void** given) {
  call_with(kernel, given, std::index_sequence_for<Types...>());
}

// Arithmetic

#define SAME_BITS(To, name, From) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
SAME_BITS(int, __float_as_int, float)
SAME_BITS(float, __int_as_float, int)
SAME_BITS(unsigned, __float_as_uint, float)
SAME_BITS(float, __uint_as_float, unsigned)
SAME_BITS(long long, __double_as_longlong, double)
SAME_BITS(double, __longlong_as_double, long long)

#define EXTREMES(T, greater, lesser)            \
  inline T max(T a, T b) { return greater; } \
  inline T min(T a, T b) { return lesser; }
#define WHOLE_EXTREMES(T) EXTREMES(T, a > b ? a : b, a < b ? a : b)
WHOLE_EXTREMES(int)
WHOLE_EXTREMES(unsigned)
WHOLE_EXTREMES(long)
WHOLE_EXTREMES(unsigned long)
WHOLE_EXTREMES(long long)
WHOLE_EXTREMES(unsigned long long)
EXTREMES(float, fmaxf(a, b), fminf(a, b))
EXTREMES(double, fmax(a, b), fmin(a, b))

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline long long __float2ll_rn(float x) { return llrintf(x); }
inline long long __double2ll_rn(double x) { return llrint(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }

// Atomics, for the types that CUDA has them for. No other thread runs in between.

#define ATOMIC(T, name, result)       \
  inline T name(T* place, T value) { \
    T old = *place;                   \
    *place = result;                  \
    return old;                       \
  }
#define ATOMIC_EXTREMES(T) ATOMIC(T, atomicMax, max(old, value)) ATOMIC(T, atomicMin, min(old, value))
#define WHOLE_ATOMICS(T)                                     \
  ATOMIC_EXTREMES(T)                                         \
  ATOMIC(T, atomicAdd, old + value)                          \
  ATOMIC(T, atomicAnd, old & value)                          \
  ATOMIC(T, atomicOr, old | value)                           \
  ATOMIC(T, atomicXor, old ^ value)                          \
  inline T atomicCAS(T* place, T expected, T value) {        \
    return std::exchange(*place, *place == expected ? value : *place); \
  }
WHOLE_ATOMICS(int)
WHOLE_ATOMICS(unsigned)
WHOLE_ATOMICS(unsigned long long)
ATOMIC_EXTREMES(long long)
ATOMIC(float, atomicAdd, old + value)
ATOMIC(double, atomicAdd, old + value)

// Shuffles: each thread shows its value, and takes that of a lane in its group of `width`.

template <class T>
T from_lane(T value, int lane, int width) {
  static T shown[1024];
  shown[threadIdx.x] = value;
  __syncwarp();
  if (0 <= lane && lane < width) value = shown[threadIdx.x / width * width + lane];
  __syncwarp();
  return value;
}
#define SHUFFLE(name, lane)                                 \
  template <class T>                                        \
  T name(unsigned mask, T value, int by, int width = 32) { \
    int own = threadIdx.x % width;                          \
    return from_lane(value, lane, width);                   \
  }
SHUFFLE(__shfl_sync, by % width)
SHUFFLE(__shfl_up_sync, own - by)
SHUFFLE(__shfl_down_sync, own + by)
SHUFFLE(__shfl_xor_sync, own ^ by)

// Nearly every kernel of CuPy's starts with these, so they are precompiled too.
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
#include <cupy/float16.cuh>
