"""Numbers from stored runs. Nothing here draws, or imports torch."""
