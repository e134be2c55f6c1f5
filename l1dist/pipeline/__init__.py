"""The stages of a job in order, with the memory plan, resuming and the quality gates."""
