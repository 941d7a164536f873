"""The nightly run of a training stack: does it still work, and how fast?"""
