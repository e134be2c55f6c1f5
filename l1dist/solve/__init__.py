"""A method run over shards: loading, rounds, checkpoints, and saving the answer."""
