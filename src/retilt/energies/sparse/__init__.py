"""Energies on very many flags, of which a row has few: levels, letters by position, and k-mers."""
