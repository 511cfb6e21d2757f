"""A density that can be fitted, evaluated and drawn from exactly: what `density` tilts."""
