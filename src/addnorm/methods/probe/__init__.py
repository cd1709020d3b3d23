"""A linear probe on frozen encoders, for texts with few labels or none."""
