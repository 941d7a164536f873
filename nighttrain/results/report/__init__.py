"""A run as one self-contained HTML page."""

from nighttrain.results.report.page import render_report

__all__ = ["render_report"]
