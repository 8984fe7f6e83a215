"""The logic of a federated round, shared by the services and the simulator."""
