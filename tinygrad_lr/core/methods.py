"""The base that `ops/` hangs Tensor's other methods on. `methods.pyi` lists them for editors."""


class Methods:
    __slots__ = ()
