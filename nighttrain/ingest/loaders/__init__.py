"""The ways to get rows to a trainer. Data workers import from here, so this module itself imports nothing."""
