"""The stored form of a street."""
