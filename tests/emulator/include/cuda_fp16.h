// CUDA's 16-bit float, on the one that g++ has.
#pragma once

struct __half_raw { unsigned short x; };

struct half {
  _Float16 value;

  half() = default;
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  template <class Number>
  half(Number x) : value(x) {}

  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};
using __half = half;

inline unsigned short __half_as_ushort(half x) { return __builtin_bit_cast(unsigned short, x); }
inline half __ushort_as_half(unsigned short x) { return __half_raw{x}; }
