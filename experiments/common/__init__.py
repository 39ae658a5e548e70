"""What the experiments share: flags, records on disk, compiled runs and the search."""
