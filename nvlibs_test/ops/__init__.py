"""The operations: a folder for each, the contract that they meet, and the registry."""
