"""Sets of problems to train, validate and test on, and their batches."""
