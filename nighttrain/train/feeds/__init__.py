"""Which rows each rank trains on at each step. All of it follows from the recipe, so a step's number is a position."""
