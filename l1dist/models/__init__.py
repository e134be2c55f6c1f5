"""The clustering and labelling models, written once for any number of shards."""
