"""Images and their labels: reading, decoding, caching and downloading. Nothing here imports torch."""
