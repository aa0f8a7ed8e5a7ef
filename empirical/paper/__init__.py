"""The paper's tables: what they need, and what was published."""
