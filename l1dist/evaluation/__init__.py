"""What may be promised of a label job: audits, the test of a sample, and thresholds."""
