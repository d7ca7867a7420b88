"""What goes after a strong preset to scale it up for a GPU. None has run on one."""
