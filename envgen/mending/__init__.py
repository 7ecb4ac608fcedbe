"""Putting the right torch into an environment that envgen did not make, for `install` and `doctor --fix`."""
