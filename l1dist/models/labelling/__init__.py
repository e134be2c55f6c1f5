"""The labelling methods."""
