"""A run as one self-contained HTML page, or as Markdown."""

from nighttrain.results.report.page import render_markdown, render_report

__all__ = ["render_markdown", "render_report"]
