"""The facts in `matrices/`, as typed values."""
