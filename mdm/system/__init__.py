"""What any program needs from the machine: errors, the console, atomic files and processes."""
