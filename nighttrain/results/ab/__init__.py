"""Two sides of a change, run in pairs: the decision, its model and its reports."""
