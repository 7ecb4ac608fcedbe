"""What a machine is, and the ways of finding out."""
