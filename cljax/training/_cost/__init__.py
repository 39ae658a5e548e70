"""What a method costs in memory and in arithmetic."""
