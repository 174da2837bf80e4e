// Tensors are never complex, so the templates that CuPy has for that only need the name.
#pragma once

namespace thrust {
template <class T>
struct complex;
}
using thrust::complex;

template <class T>
T norm(const complex<T>&) { __builtin_trap(); }
