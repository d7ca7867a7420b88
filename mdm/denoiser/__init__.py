"""Networks that predict the masked tokens."""
