"""What users call: the functions of the NumPy interface."""
