"""The faithfulness audit: whether right answers come from a stable computation, and wrong ones from an unstable."""
