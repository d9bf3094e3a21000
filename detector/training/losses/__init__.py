"""Hungarian matching, one-to-many label assignment, and the losses."""
