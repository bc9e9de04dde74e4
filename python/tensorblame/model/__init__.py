"""What a recorded run and its diagnosis consist of. It judges nothing."""
