"""Keys, certificates, the charter, sealing at rest and the audit chain."""
