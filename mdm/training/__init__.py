"""Training: the step, the LightningModule around it, and what a run folder adds to a Trainer."""
