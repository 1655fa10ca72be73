"""The wire formats, without I/O. dialect.py says what each of the three supplies."""
