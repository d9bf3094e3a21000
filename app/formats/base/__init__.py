"""Types and helpers shared by the format modules."""
