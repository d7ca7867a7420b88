"""Problems, from a task's text to a batch of tensors."""
