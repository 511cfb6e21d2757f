"""Frames and files, read as typed columns."""
