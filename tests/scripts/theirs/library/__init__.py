"""A package that the script ships to its workers itself."""
