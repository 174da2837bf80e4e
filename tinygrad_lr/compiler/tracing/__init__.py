"""Runs a step once, and writes down its array calls and what it did to tensors."""
