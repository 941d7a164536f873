"""Observes an unchanged script from inside each of its Python processes.

This package goes to the nodes as `nighttrain_observer`, and `sitecustomize` starts it. A command may use any
interpreter, so it imports only the standard library, and its own modules by relative names.
"""
