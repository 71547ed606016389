"""What a model and a task are, the one training loop, and what it stores."""
