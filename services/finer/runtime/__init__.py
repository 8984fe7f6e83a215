"""What every service needs: gRPC start-up, TLS, logs, metrics, settings and SQLite."""
