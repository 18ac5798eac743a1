"""From logits to experts and weights."""
