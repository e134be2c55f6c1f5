"""What users bring: features, ids, labels, text and given graphs."""
