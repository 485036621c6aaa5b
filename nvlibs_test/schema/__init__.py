"""Reading, merging and writing textproto, and the classes generated from the schema."""
