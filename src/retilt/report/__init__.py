"""A result for people: the summary, the charts and the page."""
