"""Programs, ops and models that several test modules use."""
