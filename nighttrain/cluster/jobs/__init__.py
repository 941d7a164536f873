"""How a stage runs on a cluster: shipping its code, the Jobs API, and what a job sees of its nodes and ranks."""
