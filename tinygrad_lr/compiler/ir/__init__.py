"""The program that a trace leaves, and the passes that simplify it."""
