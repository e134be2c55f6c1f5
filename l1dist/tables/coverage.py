from l1dist.covering.greedy import cover

__all__ = ["cover"]
