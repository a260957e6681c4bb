"""What is collected from batch to batch, until it is scored."""
