"""Graphs, plans, traces and models as SVG and HTML, with no scripts and no links to other files."""
