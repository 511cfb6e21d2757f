"""`Linear()`: a linear energy that picks its own observables, by their evidence."""
