"""Tensors that share memory, and in-place writes, which never corrupt a gradient or get lost."""
