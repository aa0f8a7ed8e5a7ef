"""Networks: where they come from, their weights, and what is known of their layers."""
