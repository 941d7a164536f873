"""Data sources, decoding, loaders and the ingest benchmark."""
