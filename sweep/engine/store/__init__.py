"""The store: its files, zarr arrays and records, its lock, and its cleaning and repair."""
