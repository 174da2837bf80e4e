"""The engine. Read `tensor.py`, then `op.py`, then `backward.py`; the other files serve those."""
