"""Transforms that turn one function of tensors into another. They nest freely."""

from .derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from .mapping import vmap
from .stateless import functional_call
