"""The round, written once for the services and the simulator."""
