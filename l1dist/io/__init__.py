"""Users' files, read and written: one file a format."""
