"""What `explain` and `profile` show of a compiled function. It is imported on first use."""
