"""A method run over shards: load, rounds, checkpoints, and saving the answer."""
