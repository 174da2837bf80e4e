"""The base that `ops/` hangs Tensor's methods on. `methods.pyi` lists them for editors."""


class Methods:
    __slots__ = ()
