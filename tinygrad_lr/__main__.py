"""`python -m tinygrad_lr` is the `tinygrad-lr` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
