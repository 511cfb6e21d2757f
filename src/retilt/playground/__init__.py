"""`retilt playground`: a page that teaches the idea, with retilt's own solvers behind it."""

from retilt.playground.server import make_server, serve

__all__ = ["make_server", "serve"]
