"""Each scenario measures one round, and lists the rows that it adds to the table."""
