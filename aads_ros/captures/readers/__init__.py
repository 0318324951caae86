"""Readers of public driving datasets."""
