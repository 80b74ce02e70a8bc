"""Memory and latency per board: counting them, and showing them."""
