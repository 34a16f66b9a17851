"""Batched inference over environment workers, and the unrolls that it produces."""
