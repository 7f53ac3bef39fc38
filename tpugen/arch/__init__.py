"""What hardware and software agree on: chips, formats, instructions, addresses and registers."""
