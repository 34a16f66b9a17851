"""Acting: batched inference over the workers, and the batches of unrolls that it gives."""
