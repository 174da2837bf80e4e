"""What must still be true for a trace to stand in for its step."""
