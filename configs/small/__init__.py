"""The paper's layouts and natural data, at sizes that one CPU core can train."""
