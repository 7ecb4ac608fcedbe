"""Running the verification script in an environment, and reading its report."""
