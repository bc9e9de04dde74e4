"""What a recorded run and its diagnosis consist of. It reads no file and judges nothing."""
