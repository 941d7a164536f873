"""The settings of a run: their model, where they come from, and the plan that follows from them."""
