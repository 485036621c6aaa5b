"""A file or a folder for each library. An adapter converts and calls; it never judges."""
