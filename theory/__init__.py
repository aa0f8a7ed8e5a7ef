"""The Gaussian model of Ming, Yin and Li, solved exactly, and the sample metrics. Never imports torch."""
