"""A what-if federation in one process, on the round code of the services."""
