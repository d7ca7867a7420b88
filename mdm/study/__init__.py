"""A study: tasks × arms × seeds, each run a process of its own, and then one report."""
