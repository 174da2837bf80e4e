"""The engine is `tensor.py`, `op.py` and `graph.py`. The other files hold its rare cases."""
