"""From a split's ids to each model's batches, in an order that has no state."""
