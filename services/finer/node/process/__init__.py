"""The learner process: its main loop, its background thread and its scraped metrics."""
