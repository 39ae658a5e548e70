"""Methods that keep a network able to learn, over many tasks that are never tested again."""
