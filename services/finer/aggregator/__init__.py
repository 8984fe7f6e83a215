"""The coordinator: schedules rounds, sees only secure sums, and publishes signed models."""
