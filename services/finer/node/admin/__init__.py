"""What an operator's commands do: status, reports, backup, restore, forget and key rotation."""
