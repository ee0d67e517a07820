"""The HTML page, the LaTeX table and the figures."""
