"""What is known before the experiment."""
