"""What l1dist writes: results, saved work, claims and publishing."""
