"""The one trainer, the networks that it trains, and the fast paths that wrap it."""
