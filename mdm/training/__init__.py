"""The LightningModule, its optimiser and its callbacks."""
