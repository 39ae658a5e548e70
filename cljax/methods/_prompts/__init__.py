"""Methods that steer a frozen transformer with prompts, which each example chooses."""
