"""Environments on this machine: the list of them, and the transaction that changes them."""
