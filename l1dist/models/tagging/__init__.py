"""Several labels a row, here called tags: the labelling model with one column a tag."""
