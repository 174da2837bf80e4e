"""A program as NumPy code, which also runs on CuPy."""
