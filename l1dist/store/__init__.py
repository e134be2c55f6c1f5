"""What is read and written: inputs, label tables, saved work and results."""
